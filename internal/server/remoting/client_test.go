package remoting

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// connect returns a client and the server's end of its socket.
func connect(t *testing.T) (*Client, net.Conn) {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = ln.Close() }()
	c, err := Dial(t.Context(), ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	server, err := ln.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return c, server
}

func TestResponsesFindTheirRequestsInAnyOrder(t *testing.T) {
	c, server := connect(t)
	const n = 100
	matched := make(chan bool, n)
	for i := range byte(n) {
		err := c.Go(&Command{Body: []byte{i}}, func(resp *Command, err error) {
			matched <- err == nil && bytes.Equal(resp.Body, []byte{i})
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	r := NewReader(server, MaxFrameSize)
	var echoes []byte
	for range n {
		req, err := r.Next()
		if err != nil {
			t.Fatal(err)
		}
		req.Flag = FlagResponse
		echoes = append(req.AppendFrame(nil), echoes...)
	}
	// A request from the server is no response, whatever its opaque.
	if _, err := server.Write(append((&Command{Opaque: 1}).AppendFrame(nil), echoes...)); err != nil {
		t.Fatal(err)
	}
	for range n {
		if !<-matched {
			t.Fatal("a callback got another request's response")
		}
	}
}

func TestLostConnectionFailsPendingAndRefusesNew(t *testing.T) {
	c, server := connect(t)
	failed := make(chan error, 1)
	if err := c.Go(&Command{}, func(_ *Command, err error) { failed <- err }); err != nil {
		t.Fatal(err)
	}
	_ = server.Close()
	if <-failed == nil || c.Err() == nil {
		t.Fatal("no error after the server closed")
	}
	if c.Go(&Command{}, func(*Command, error) { t.Error("a refused request was completed") }) == nil {
		t.Fatal("a dead connection took a request")
	}
}

func TestOnlyARequestWrittenWholeMayHaveBeenActedOn(t *testing.T) {
	req := &Command{Body: []byte("body")}
	const requests = 3
	size := len(req.AppendFrame(nil))
	for taken := range requests*size + 1 {
		near, server := net.Pipe()
		c := NewClient(near, nil)
		failures := make(chan error, requests)
		for range requests {
			if err := c.Go(req, func(_ *Command, err error) { failures <- err }); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := io.ReadFull(server, make([]byte, taken)); err != nil {
			t.Fatal(err)
		}
		_ = server.Close()
		for i := range requests {
			if err := <-failures; err == nil || errors.Is(err, ErrNotSent) != (i >= taken/size) {
				t.Fatalf("the server took %d bytes in frames of %d, and request %d ended with: %v", taken, size, i, err)
			}
		}
		c.Close()
	}
}

func TestCallEndsWithItsContext(t *testing.T) {
	c, server := connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = NewReader(server, MaxFrameSize).Next()
		cancel()
	}()
	if _, err := c.Call(ctx, &Command{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	if err := c.Go(&Command{Body: make([]byte, MaxFrameSize)}, nil); !errors.Is(err, ErrBodyTooLarge) || c.Err() != nil {
		t.Fatalf("an oversize request gave %v and left the connection with %v", err, c.Err())
	}
}

// gate reports the size of each write and holds it until released.
type gate struct {
	sizes   chan int
	release chan struct{}
}

func (g gate) Write(p []byte) (int, error) {
	g.sizes <- len(p)
	<-g.release
	return len(p), nil
}

func TestWriterCoalescesBehindASlowWrite(t *testing.T) {
	g := gate{make(chan int, 10), make(chan struct{})}
	w := NewWriter(g, func(err error) { t.Error(err) })
	cmd := sampleSend(JSON)
	size := len(cmd.AppendFrame(nil))
	var sizes []int
	queued := -1
	for ; !w.Full(); queued++ {
		if err := w.Write(cmd); err != nil {
			t.Fatal(err)
		}
		if queued < 0 {
			sizes = append(sizes, <-g.sizes)
		}
	}
	close(g.release)
	w.WaitRoom()
	w.Close()
	if sizes, want := append(sizes, <-g.sizes), []int{size, queued * size}; !slices.Equal(sizes, want) {
		t.Errorf("writes of %v bytes, want %v", sizes, want)
	}
}
