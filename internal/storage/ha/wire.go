package ha

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
	"unicode"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/wire"
)

// RocketMQ's protocol has two messages. A slave sends reports: the end of its
// log, in 8 bytes. A master sends frames: a position, a length in 4 bytes, and
// that much of its log.
//
// dlnode extends it with negative positions. A dlnode slave opens with the report
// -1, which a Java master ignores and a Java slave never sends. Only then does a
// master send a greeting, and only after a greeting does a slave send a hello.
const (
	reportNothing = -1 // also keeps a connection alive without acknowledging anything

	posGreeting = -1
	posHello    = -2
	posBase     = -3
	// These three may come in place of a hello.
	posOffer   = -4
	posRequest = -5
	posAnswer  = -6
	// Before any of those, to a master whose greeting has a nonce.
	posProof = -7

	version = 1

	// MaxFrame is the most that a frame carries: with its header it fills a Java slave's buffer.
	MaxFrame        = 4<<20 - headerSize
	maxBase         = 1 << 30
	maxIntroduction = 4 << 10
	headerSize      = 12
)

var be = binary.BigEndian

func appendReport(dst []byte, pos int64) []byte { return be.AppendUint64(dst, uint64(pos)) }

func appendHeader(dst []byte, pos int64, size int) []byte {
	return be.AppendUint32(appendReport(dst, pos), uint32(size))
}

func appendFrame(pos int64, body []byte) []byte {
	return append(appendHeader(nil, pos, len(body)), body...)
}

func readReport(r io.Reader) (int64, error) {
	var b [8]byte
	_, err := io.ReadFull(r, b[:])
	return int64(be.Uint64(b[:])), err
}

// readBody reads a length and that many bytes into buf, which grows only as they come.
func readBody(r io.Reader, buf *bytes.Buffer, limit int64) ([]byte, error) {
	var b [4]byte
	if _, err := io.ReadFull(r, b[:]); err != nil {
		return nil, err
	}
	size := int64(be.Uint32(b[:]))
	if size > limit {
		return nil, fmt.Errorf("a frame of %d bytes: want at most %d", size, limit)
	}
	buf.Reset()
	_, err := io.CopyN(buf, r, size)
	return buf.Bytes(), err
}

// frame is a message from a master. Without data it is a heartbeat.
type frame struct {
	pos  int64
	data []byte
}

// readFrame returns a frame that is valid until buf is used again.
func readFrame(r io.Reader, buf *bytes.Buffer) (f frame, err error) {
	if f.pos, err = readReport(r); err != nil {
		return f, err
	}
	switch {
	case f.pos >= 0:
		f.data, err = readBody(r, buf, MaxFrame)
	case f.pos == posGreeting:
		f.data, err = readBody(r, buf, maxIntroduction)
	case f.pos == posBase:
		f.data, err = readBody(r, buf, maxBase)
	default:
		err = fmt.Errorf("a frame at pos %d", f.pos)
	}
	return f, err
}

// Identity is what a dlnode says of itself.
type Identity struct{ ID, ClientAddr string }

// introduce frames the fields of a greeting or hello after those that both have.
func (id Identity) introduce(pos int64, fields []byte) []byte {
	body := wire.AppendBytes(wire.AppendBytes(wire.AppendInt(nil, version), id.ID), id.ClientAddr)
	return appendFrame(pos, append(body, fields...))
}

func readIdentity(r *wire.Reader) (Identity, error) {
	if v := r.Uint(); v != version {
		return Identity{}, fmt.Errorf("the peer speaks version %d of dlnode's HA extension, but this release speaks %d", v, version)
	}
	return Identity{printable(r.Text()), printable(r.Text())}, nil
}

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

// greeting is a master's answer to reportNothing.
type greeting struct {
	Identity
	name                    string
	segmentSize, start, end int64
	firstTime               int64 // the store time of the record at start

	lineage     string
	foreign     bool
	resumptions []int64
	nonce       string // from a master with access control on
}

func (g greeting) frame() []byte {
	fields := wire.AppendInt(wire.AppendBytes(nil, g.name), g.segmentSize, g.start, g.end, g.firstTime)
	fields = wire.AppendBool(wire.AppendBytes(fields, g.lineage), g.foreign)
	fields = wire.AppendInt(wire.AppendInt(fields, int64(len(g.resumptions))), g.resumptions...)
	fields = wire.AppendBytes(fields, g.nonce)
	return g.introduce(posGreeting, fields)
}

func parseGreeting(body []byte) (g greeting, err error) {
	r := wire.NewReader(body)
	if g.Identity, err = readIdentity(r); err != nil {
		return g, err
	}
	g.name, g.segmentSize, g.start, g.end, g.firstTime = r.Text(), r.Int(), r.Int(), r.Int(), r.Int()
	g.lineage, g.foreign = printable(r.Text()), r.Bool()
	for range r.Count() {
		g.resumptions = append(g.resumptions, r.Int())
	}
	if err := r.Err(); err != nil {
		return g, fmt.Errorf("the master's greeting: %w", err)
	}
	g.nonce = r.Text() // optional: the greeting of a release without proofs ends before it
	return g, nil
}

// hello is a slave's answer to a greeting. With reseed, from is the master's
// start, and the base state there comes before the log.
type hello struct {
	Identity
	from   int64
	reseed bool
}

func (h hello) frame() []byte {
	return h.introduce(posHello, wire.AppendBool(wire.AppendInt(nil, h.from), h.reseed))
}

// readExtension reads one of dlnode's own frames. It passes over heartbeats, and the report that was meant for a Java master.
func readExtension(in io.Reader, limit int64) (kind int64, body []byte, err error) {
	for kind >= reportNothing {
		if kind, err = readReport(in); err != nil {
			return 0, nil, err
		}
		if kind > 0 || kind < posProof {
			return 0, nil, fmt.Errorf("it reports pos %d where a frame of dlnode's is due", kind)
		}
	}
	body, err = readBody(in, new(bytes.Buffer), limit)
	return kind, body, err
}

func parseHello(body []byte) (h hello, err error) {
	r := wire.NewReader(body)
	if h.Identity, err = readIdentity(r); err != nil {
		return h, err
	}
	h.from, h.reseed = r.Int(), r.Bool()
	if err := r.Err(); err != nil {
		return h, fmt.Errorf("its hello: %w", err)
	}
	return h, nil
}

// timedConn gives every read and write a time limit.
type timedConn struct {
	*proof.Conn
	limit time.Duration
}

func (c timedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.limit)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c timedConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.limit)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// isNetwork reports whether err says only that a connection failed or ended.
func isNetwork(err error) bool {
	_, failed := errors.AsType[*net.OpError](err)
	return failed || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
