package remoting

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// gatherPipe writes each buffer apart, so two writes that overlapped would mix their frames.
type gatherPipe struct {
	net.Conn
	gathered atomic.Int64
}

func (p *gatherPipe) WriteBuffers(b *net.Buffers) error {
	p.gathered.Add(1)
	_, err := b.WriteTo(p.Conn)
	return err
}

func TestSendAndWriteKeepFramesWholeAndEachCallersOrder(t *testing.T) {
	const callers, frames = 4, 200
	near, far := net.Pipe()
	dst := &gatherPipe{Conn: near}
	w := NewWriter(dst, func(err error) { t.Error(err) })
	bodyOf := func(n int32) []byte { return bytes.Repeat([]byte{byte(n)}, directBody-int(n%3)/2) }
	var writers sync.WaitGroup
	for caller := range int32(callers) {
		writers.Go(func() {
			for n := range int32(frames) {
				if err := w.Send(&Command{Code: caller, Opaque: n, Body: bodyOf(n)}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	go func() {
		writers.Wait()
		w.Close()
		_ = near.Close()
	}()
	var next [callers]int32
	r := NewReader(far, MaxFrameSize)
	c, err := r.Next()
	for ; err == nil; c, err = r.Next() {
		if c.Opaque != next[c.Code] || !bytes.Equal(c.Body, bodyOf(c.Opaque)) {
			t.Errorf("caller %d: frame %d of %d bytes came in place of %d", c.Code, c.Opaque, len(c.Body), next[c.Code])
		}
		next[c.Code]++
	}
	if !errors.Is(err, io.EOF) || next != [callers]int32{frames, frames, frames, frames} || dst.gathered.Load() == 0 {
		t.Errorf("read %v frames, %d of them sent directly, until %v", next, dst.gathered.Load(), err)
	}
}

func TestAFailedSendEndsTheWriter(t *testing.T) {
	near, far := net.Pipe()
	_ = far.Close()
	failures := 0
	w := NewWriter(&gatherPipe{Conn: near}, func(error) { failures++ })
	large := &Command{Body: make([]byte, directBody)}
	errs := []error{w.Send(large), w.Send(large), w.Write(new(Command))}
	w.Close()
	for _, err := range errs {
		if !errors.Is(err, io.ErrClosedPipe) || failures != 1 {
			t.Errorf("got %v, and %d reports", err, failures)
		}
	}
}
