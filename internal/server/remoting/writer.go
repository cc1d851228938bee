package remoting

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"sync"
)

const (
	// backlogLimit is how many queued bytes make a Writer full.
	backlogLimit = 1 << 20
	// directBody is the size from which a body is worth a write of its own.
	directBody = 8 << 10
)

// A GatherWriter can send several buffers in one system call.
type GatherWriter interface {
	WriteBuffers(*net.Buffers) error
}

// Writer queues commands from any goroutine and sends all that gathered during
// one write in the next. Write never blocks, so the queue is bounded by its
// callers: they stop taking on work while the Writer is full.
type Writer struct {
	dst     io.Writer
	failed  func(error)
	stopped chan struct{}

	mu    sync.Mutex
	work  sync.Cond // queue is not empty, or err is set, and Send is done
	room  sync.Cond // queue was taken, or err is set
	queue []byte
	busy  bool   // a write to dst is under way
	head  []byte // for whoever has set busy
	err   error  // why Write takes no more

	queued int64 // bytes that have ever entered the queue
	sent   int64 // those of them that dst has taken; loop's until it has stopped
}

// NewWriter starts a Writer. If a write to dst fails, it calls failed, once,
// and drops all output from then on.
func NewWriter(dst io.Writer, failed func(error)) *Writer {
	w := &Writer{dst: dst, failed: failed, stopped: make(chan struct{})}
	w.work.L, w.room.L = &w.mu, &w.mu
	go w.loop()
	return w
}

// Write copies c into the queue. After an error none of it is sent.
func (w *Writer) Write(c *Command) error {
	_, err := w.enqueue(c)
	return err
}

// enqueue also returns what sent will be once all of c is.
func (w *Writer) enqueue(c *Command) (end int64, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return 0, w.err
	}
	start := len(w.queue)
	w.queue = c.AppendFrame(w.queue)
	size := len(w.queue) - start
	if size > MaxFrameSize {
		w.queue = w.queue[:start]
		return 0, fmt.Errorf("%w: a frame of %d bytes, over the limit of %d", ErrBodyTooLarge, size, MaxFrameSize)
	}
	if start == 0 {
		w.work.Signal()
	}
	w.queued += int64(size)
	return w.queued, nil
}

// Send is Write for a caller that may wait for the peer. If nothing else is being sent, a
// large body goes out at once and without a copy, so that the peer reads it while the
// caller prepares the next.
func (w *Writer) Send(c *Command) error {
	dst, gathers := w.dst.(GatherWriter)
	if !gathers || len(c.Body) < directBody || c.Size() > backlogLimit || !w.seize() {
		return w.Write(c)
	}
	w.head = c.appendHead(w.head[:0])
	err := dst.WriteBuffers(&net.Buffers{w.head, c.Body})
	w.wrote(err)
	return err
}

// wrote ends a write to dst.
func (w *Writer) wrote(err error) {
	w.mu.Lock()
	if w.busy = false; err != nil {
		w.queue, w.err = nil, cmp.Or(w.err, err)
		w.room.Broadcast()
	}
	if len(w.queue) > 0 || w.err != nil {
		w.work.Signal()
	}
	w.mu.Unlock()
	if err != nil {
		w.failed(err)
	}
}

func (w *Writer) seize() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	idle := !w.busy && len(w.queue) == 0 && w.err == nil
	w.busy = w.busy || idle
	return idle
}

// Full reports whether the peer has fallen behind in reading.
func (w *Writer) Full() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.queue) >= backlogLimit
}

// Stopped reports whether the Writer takes no more, being closed or having failed.
func (w *Writer) Stopped() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err != nil
}

// WaitRoom blocks while the Writer is full and may yet send.
func (w *Writer) WaitRoom() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) >= backlogLimit && w.err == nil {
		w.room.Wait()
	}
}

// Close returns once the queue is sent or a write has failed. To cut it short,
// close dst.
func (w *Writer) Close() {
	w.mu.Lock()
	w.err = cmp.Or(w.err, net.ErrClosed)
	w.work.Signal()
	w.room.Broadcast()
	w.mu.Unlock()
	<-w.stopped
}

func (w *Writer) loop() {
	defer close(w.stopped)
	var buf []byte
	for {
		if buf = w.swap(buf); len(buf) == 0 {
			return
		}
		n, err := w.dst.Write(buf)
		w.sent += int64(n)
		w.wrote(err)
	}
}

// swap trades a buffer that has been sent for the queue, once that holds
// something or the Writer has stopped.
func (w *Writer) swap(sent []byte) []byte {
	if cap(sent) > 2*busyBuffer && len(sent) < cap(sent)/16 {
		sent = nil // the burst that needed it has passed
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.busy || len(w.queue) == 0 && w.err == nil {
		w.work.Wait()
	}
	next := w.queue
	w.queue, w.busy = sent[:0], true
	w.room.Broadcast()
	return next
}
