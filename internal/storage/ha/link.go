package ha

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/certs"
)

// endpoint is what master and slave both need to talk to the other node:
// it dials, proves itself, and answers reads of the local log.
type endpoint struct {
	*localLog
	askAddr        atomic.Pointer[string] // where a slave's requests go: its master, or ""
	unprovedLogged atomic.Int64           // Unix second of the last refusal that was logged
}

// link is a slave's connection to its master. It repeats its last report as a heartbeat.
type link struct {
	conn    timedConn
	in      *bufio.Reader
	buf     bytes.Buffer
	current frame
	unread  bool // next returns current again

	mu       sync.Mutex
	reported int64

	cancel context.CancelFunc
	wg     sync.WaitGroup
}

func (l *link) close() {
	l.cancel()
	l.wg.Wait()
}

func (l *link) write(p []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := l.conn.Write(p)
	return err
}

// report sends the highest position that it has been given.
func (l *link) report(pos int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reported = max(l.reported, pos)
	_, err := l.conn.Write(appendReport(nil, l.reported))
	return err
}

// next returns a frame that is valid until the next call.
func (l *link) next() (_ frame, err error) {
	if !l.unread {
		l.current, err = readFrame(l.in, &l.buf)
	}
	l.unread = false
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the master was silent for %v (haHousekeepingInterval): %w", l.conn.limit, err)
	case errors.Is(err, io.EOF):
		err = fmt.Errorf("the master closed the connection: %w", err)
	}
	return l.current, err
}

// frameWaiting reports whether next would return without waiting for the master.
func (l *link) frameWaiting() bool {
	if l.in.Buffered() < headerSize {
		return false
	}
	header, _ := l.in.Peek(headerSize)
	return int64(l.in.Buffered()-headerSize) >= int64(be.Uint32(header[8:]))
}

var errNothingThere = errors.New("the master has nothing at that position")

// nextData returns the bytes at pos, or errNothingThere. That takes two
// heartbeats, since a Java master may send one just before data that it has.
func (l *link) nextData(pos int64) ([]byte, error) {
	for range 2 {
		if data, err := l.nextAt(pos); err != nil || len(data) > 0 {
			return data, err
		}
	}
	return nil, errNothingThere
}

func (l *link) nextAt(pos int64) ([]byte, error) {
	f, err := l.next()
	if err == nil && f.pos != pos {
		err = fmt.Errorf("the master sent a frame at pos %d where %d was due", f.pos, pos)
	}
	return f.data, err
}

// dial connects, and opens with some reports.
func (e *endpoint) dial(ctx context.Context, addr string, reports ...int64) (*link, error) {
	dialing, stop := context.WithTimeout(ctx, e.opts.Heartbeat+time.Second)
	defer stop()
	conn, err := certs.Dial(dialing, addr, e.opts.TLS)
	if err != nil {
		return nil, err
	}
	l := &link{conn: e.connect(conn), reported: reportNothing}
	l.in = bufio.NewReaderSize(l.conn, sendBytes)
	var opening []byte
	for _, pos := range reports {
		opening = appendReport(opening, pos)
	}
	if err := l.write(opening); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	ctx, l.cancel = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	l.wg.Go(func() {
		for tick := time.Tick(e.opts.Heartbeat); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				_ = l.report(reportNothing) // if it fails, so does the next read
			}
		}
	})
	return l, nil
}

// dialAndProve dials a master that may be a dlnode, and returns once the two have admitted each other.
func (e *endpoint) dialAndProve(ctx context.Context, addr string, reports ...int64) (*link, error) {
	l, err := e.dial(ctx, addr, append([]int64{reportNothing}, reports...)...)
	if err != nil {
		return nil, err
	}
	if err := e.admitMaster(l); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}
