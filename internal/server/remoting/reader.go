package remoting

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	minBuffer = 4 << 10
	// busyBuffer is what a buffer grows to under a stream of small frames. A
	// larger one is dropped once the frames that needed it have passed.
	busyBuffer = 256 << 10
)

// ErrBodyTooLarge is returned, with the frame's header, for a body over the
// Reader's limit. The stream is still good: the next read discards the body.
var ErrBodyTooLarge = errors.New("body too large")

// Reader cuts a stream into commands, as many to a read as have arrived. Its
// buffer grows only when bytes have filled it, never because a length says so.
type Reader struct {
	// Screen, if set, sees each header before its body is read. Its error is
	// returned as ErrBodyTooLarge is.
	Screen func(header *Command, bodySize int) error
	// MaxHeader, if set, gives the size above which a header is malformed.
	MaxHeader func() int

	src      io.Reader
	maxBody  int
	buf      []byte
	from, to int // buf[from:to] is unread
	skip     int // bytes of a refused body still to discard
	lastSize int // of the previous frame
	cmd      Command
}

// NewReader returns a Reader that buffers bodies of up to maxBody bytes.
func NewReader(src io.Reader, maxBody int) *Reader {
	return &Reader{src: src, maxBody: maxBody, buf: make([]byte, minBuffer)}
}

// Next returns the next command, which is valid until the following call. Bad
// lengths and headers are reported as soon as they arrive, as ErrMalformed. The
// error is io.EOF only between frames.
func (r *Reader) Next() (*Command, error) {
	if err := r.discard(); err != nil {
		return nil, err
	}
	r.shrink()
	if err := r.fill(4); err != nil {
		return nil, err
	}
	length := int32(binary.BigEndian.Uint32(r.buf[r.from:]))
	if length == http2Preface {
		return nil, ErrGRPC
	}
	if length < 4 || length > MaxFrameSize-4 {
		return nil, malformed("length %d: want 4 to %d", length, MaxFrameSize-4)
	}
	if err := r.fill(prefixSize); err != nil {
		return nil, err
	}
	word := binary.BigEndian.Uint32(r.buf[r.from+4:])
	enc, bodyAt, size := Encoding(word>>24), prefixSize+int(word&0xFFFFFF), int(length)+4
	if enc > Binary {
		return nil, malformed("header encoding %d: want 0 or 1", enc)
	}
	if bodyAt > size {
		return nil, malformed("a header of %d bytes in a frame of %d", bodyAt-prefixSize, size)
	}
	if r.MaxHeader != nil && bodyAt-prefixSize > r.MaxHeader() {
		return nil, malformed("a header of %d bytes: want at most %d", bodyAt-prefixSize, r.MaxHeader())
	}
	if err := r.header(enc, bodyAt, bodyAt); err != nil {
		return nil, err
	}
	if r.Screen != nil {
		if err := r.Screen(&r.cmd, size-bodyAt); err != nil {
			r.skip = size
			return &r.cmd, err
		}
	}
	if bodySize := size - bodyAt; bodySize > r.maxBody {
		r.skip = size
		return &r.cmd, fmt.Errorf("%w: %d bytes", ErrBodyTooLarge, bodySize)
	}
	if r.to-r.from < size {
		// Waiting for the body may move the header, so it is decoded again.
		if err := r.header(enc, bodyAt, size); err != nil {
			return nil, err
		}
	}
	r.cmd.Body = r.buf[r.from+bodyAt : r.from+size : r.from+size]
	r.from += size
	r.lastSize = size
	return &r.cmd, nil
}

// header waits for need bytes of the frame and decodes its header.
func (r *Reader) header(enc Encoding, bodyAt, need int) error {
	if err := r.fill(need); err != nil {
		return err
	}
	return r.cmd.decodeHeader(enc, r.buf[r.from+prefixSize:r.from+bodyAt])
}

// fill reads until n bytes are unread.
func (r *Reader) fill(n int) error {
	for r.to-r.from < n {
		unread := r.buf[r.from:r.to]
		if r.to == len(r.buf) && (r.from == 0 || len(r.buf) < busyBuffer) {
			r.buf = make([]byte, min(2*len(r.buf), max(n, busyBuffer)))
			r.from, r.to = 0, copy(r.buf, unread)
		} else if r.from > 0 {
			r.from, r.to = 0, copy(r.buf, unread)
		}
		got, err := r.src.Read(r.buf[r.to:])
		r.to += got
		if err != nil && r.to-r.from < n {
			if errors.Is(err, io.EOF) && (r.to > r.from || r.skip > 0) {
				return io.ErrUnexpectedEOF
			}
			return err
		}
	}
	return nil
}

func (r *Reader) discard() error {
	for r.skip > 0 {
		if err := r.fill(1); err != nil {
			return err
		}
		n := min(r.skip, r.to-r.from)
		r.from += n
		r.skip -= n
	}
	return nil
}

func (r *Reader) shrink() {
	if len(r.buf) > busyBuffer && r.from == r.to && r.lastSize < busyBuffer/2 {
		r.buf, r.from, r.to, r.cmd = make([]byte, minBuffer), 0, 0, Command{}
	}
}
