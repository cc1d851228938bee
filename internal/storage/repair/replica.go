package repair

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/wire"
)

const (
	// maxFrame is more than any frame has, and fits an answer.
	maxFrame = 18 << 20
	// Reads start small, since most damage is, and grow to maxWindow.
	minWindow, maxWindow = 16 << 10, 1 << 20
	pageSize             = 4 << 10
	// A peer has askTime to answer, and that much more for each askBytes that are asked for.
	askTime, askBytes = 3 * time.Second, 2 << 20

	askLog, askBase = 1, 2

	unreadable = 0xA5
)

var errNoFrame = errors.New("no frame starts there")

// replica is one copy of the log, as one pass reads it.
type replica struct {
	Standing
	name string
	// fetch returns the bytes at pos that the copy has, up to n. They are the caller's.
	fetch func(pos, n int64) ([]byte, error)
	err   error // it is not read again

	pos, window int64
	data        []byte
	matches     int64 // it is known to equal this replica's log below here
}

// read returns n bytes of one segment, or fewer if the copy lacks them. Unless
// they are there already, it reads ahead, but not past until.
func (c *replica) read(pos, n, until int64) []byte {
	if pos < c.pos || pos+n > c.pos+int64(len(c.data)) {
		if c.err != nil {
			return nil
		}
		c.window = min(max(4*c.window, minWindow), maxWindow)
		c.pos = pos
		if c.data, c.err = c.fetch(pos, max(n, min(c.window, until-pos))); c.err != nil {
			c.data = nil
		}
	}
	rest := c.data[pos-c.pos:]
	return rest[:min(n, int64(len(rest)))]
}

// readOwn reads this replica's log. What a file lacks reads as zeros, and what the
// disk cannot give as unreadable: zeros would pass for sound where a body has them.
func (m *mender) readOwn(data []byte, pos int64, stored bool) error {
	err := m.log.ReadStored(data, pos, !stored)
	if !disk.IsDamage(err) {
		return err
	}
	for at, n := int64(0), int64(len(data)); at < n; {
		page := data[at:min(n, at+pageSize-(pos+at)%m.log.SegmentSize()%pageSize)]
		clear(page)
		switch err := m.log.ReadStored(page, pos+at, !stored); {
		case err == nil || errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist):
		case disk.IsDamage(err):
			copy(page, bytes.Repeat([]byte{unreadable}, len(page)))
		default:
			return err
		}
		at += int64(len(page))
	}
	return nil
}

// Answer answers a peer's request with this replica's standing, and with bytes
// of its log, unchecked, or a base state.
func (m *mender) Answer(request []byte) ([]byte, error) {
	r := wire.NewReader(request)
	kind, pos, n := r.Uint(), r.Int(), r.Int()
	if r.Err() != nil || kind != askLog && kind != askBase || n > maxFrame {
		return nil, fmt.Errorf("want a request for a base state, or for at most %d bytes of the log", maxFrame)
	}
	// Before the bytes: those that were agreed by then cannot change under the read.
	s := m.opts.Standing()
	s.start, s.reach, s.tailDamaged = m.log.Start(), m.log.Reach(), m.log.AwaitingRepair()
	var data []byte
	var err error
	if n = min(n, s.reach-pos, m.log.Room(pos)); kind == askBase {
		data, err = m.opts.Base(pos)
	} else if pos >= s.start && n > 0 {
		data = make([]byte, n)
		if err = m.readOwn(data, pos, false); errors.Is(err, commitlog.ErrOutOfRange) {
			data, err = nil, nil // trimmed meanwhile
		}
	}
	answer := wire.AppendUint(wire.AppendInt(nil, s.Agreed, s.start, s.reach), s.Term, s.LastTerm)
	return wire.AppendBytes(wire.AppendBool(answer, s.Leading, s.tailDamaged), data), err
}

func (m *mender) ask(ctx context.Context, id string, kind, pos, n int64) (s Standing, data []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTime+askTime*time.Duration(n)/askBytes)
	defer cancel()
	answer, err := m.opts.Ask(ctx, id, wire.AppendInt(nil, kind, pos, n))
	if err != nil {
		return s, nil, err
	}
	r := wire.NewReader(answer)
	s.Agreed, s.start, s.reach, s.Term, s.LastTerm = r.Int(), r.Int(), r.Int(), r.Uint(), r.Uint()
	s.Leading, s.tailDamaged, data = r.Bool(), r.Bool(), r.Bytes()
	return s, data, r.Err()
}

// StandingOf asks a peer for its standing alone.
func (m *mender) StandingOf(ctx context.Context, id string) (Standing, error) {
	s, _, err := m.ask(ctx, id, askLog, 0, 0)
	return s, err
}

func (m *mender) peer(ctx context.Context, id string) *replica {
	c := &replica{name: id}
	c.fetch = func(pos, n int64) (data []byte, err error) {
		c.Standing, data, err = m.ask(ctx, id, askLog, pos, n)
		return data, err
	}
	return c
}

// FetchBase asks one peer after another for the base state at pos, until take accepts one.
func (m *mender) FetchBase(ctx context.Context, pos int64, take func(base []byte) error) error {
	errs := []error{fmt.Errorf("no replica has the base state at pos %d: %w", pos, commitlog.ErrCorrupt)}
	for _, id := range m.opts.Peers() {
		s, base, err := m.ask(ctx, id, askBase, pos, maxFrame)
		if err == nil && s.Agreed < pos {
			err = errors.New("its log is not known to be the same")
		}
		if err == nil {
			if err = take(base); err == nil {
				return nil
			}
		}
		errs = append(errs, fmt.Errorf("%s: %s", id, err.Error()))
	}
	return errors.Join(errs...)
}
