package ha

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/base/wire"
)

// Either node of a dlnode pair can read the other's log. Only a master listens,
// so a slave keeps a second connection open, on which its master asks.

// offer opens a connection on which a slave answers requests.
type offer struct {
	Identity
	lineage    string
	start, end int64
	foreign    bool
	ahead      bool // it asks the master to take what it lacks
}

func (o offer) frame() []byte {
	return o.introduce(posOffer, wire.AppendBool(wire.AppendInt(wire.AppendBytes(nil, o.lineage), o.start, o.end), o.foreign, o.ahead))
}

func parseOffer(body []byte) (o offer, err error) {
	r := wire.NewReader(body)
	if o.Identity, err = readIdentity(r); err != nil {
		return o, err
	}
	o.lineage, o.start, o.end, o.foreign, o.ahead = printable(r.Text()), r.Int(), r.Int(), r.Bool(), r.Bool()
	if err := r.Err(); err != nil {
		return o, fmt.Errorf("its offer: %w", err)
	}
	return o, nil
}

// request asks for bytes of the log, or for the base state at a position. With a question it is for Options.Answer.
type request struct {
	pos, size int64
	base      bool
	question  []byte
}

func (q request) frame() []byte {
	return appendFrame(posRequest, wire.AppendBytes(wire.AppendBool(wire.AppendInt(nil, q.pos, q.size), q.base), q.question))
}

// answerFrame carries data, or the text of an error.
func answerFrame(data []byte, err error) []byte {
	if err != nil {
		data = []byte(err.Error())
	}
	return appendFrame(posAnswer, append(wire.AppendBool(nil, err == nil), data...))
}

// peerError is what a peer gave in place of data.
type peerError string

func (d peerError) Error() string { return string(d) }

func parseAnswer(body []byte) ([]byte, error) {
	if data, ok := bytes.CutPrefix(body, []byte{1}); ok {
		return data, nil
	}
	return nil, peerError(printable(fmt.Sprintf("%.500s", bytes.TrimPrefix(body, []byte{0}))))
}

// ask sends a request, and returns an answer that is the caller's own.
func ask(write func([]byte) error, in io.Reader, q request) ([]byte, error) {
	if err := write(q.frame()); err != nil {
		return nil, err
	}
	limit := max(q.size, maxIntroduction) + 1
	raw := !q.base && len(q.question) == 0
	if !raw {
		limit = maxBase
	}
	kind, body, err := readExtension(in, limit)
	if err == nil && kind != posAnswer {
		err = fmt.Errorf("a frame at pos %d where an answer is due", kind)
	}
	if err != nil {
		return nil, err
	}
	data, err := parseAnswer(body)
	if err == nil && raw && int64(len(data)) != q.size {
		err = fmt.Errorf("an answer of %d bytes to a request for %d", len(data), q.size)
	}
	return data, err
}

var errNoPeer = errors.New("no dlnode of this pair is connected that lends its log")

// Ask puts a question, of 1 to 4,000 bytes, to the Options.Answer of the other node of the pair.
func (n *Node) Ask(ctx context.Context, question []byte) ([]byte, error) {
	q := request{question: question}
	if n.Status().Slave {
		if addr := n.askAddr.Load(); addr != nil && *addr != "" {
			return n.askMaster(ctx, *addr, q)
		}
		return nil, errNoPeer
	}
	m := n.requestSender()
	if m == nil {
		return nil, errNoPeer
	}
	e := &slaveRequest{request: q, done: make(chan struct{})}
	select {
	case m.slaveRequests <- e:
	case <-time.After(slaveReconnectWait):
		return nil, errNoPeer
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case <-e.done:
		return e.data, e.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// slaveRequest is a master's request on its way to any one of its slaves.
type slaveRequest struct {
	request
	data []byte
	err  error
	done chan struct{}
}

// sendRequests serves a connection that began with an offer: it takes the tail of a slave
// that is ahead, or else passes this node's requests to the slave.
func (m *master) sendRequests(ctx context.Context, p *peer, in io.Reader, o offer) error {
	write := func(frame []byte) error {
		_, err := p.conn.Write(frame)
		return err
	}
	get := func(q request) ([]byte, error) { return ask(write, in, q) }
	if o.ahead {
		return m.takeTail(o, get, write)
	}
	if m.unrelated(o.lineage) {
		return nil
	}
	for tick := time.Tick(m.opts.Heartbeat); ; {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
			_, err = get(request{})
		case e := <-m.slaveRequests:
			e.data, e.err = get(e.request)
			err = e.err
			close(e.done)
		}
		if _, denied := errors.AsType[peerError](err); err != nil && !denied {
			return err
		}
	}
}

// serveReads answers the master's requests until it gives its verdict or the connection ends.
func (s *slave) serveReads(l *link, ahead bool) error {
	if err := l.write(offer{s.opts.Self, s.pairState().Lineage, s.log.Start(), s.log.End(), s.Foreign(), ahead}.frame()); err != nil {
		return err
	}
	for {
		kind, body, err := readExtension(l.in, maxIntroduction)
		if err == nil && kind != posRequest {
			_, err = parseAnswer(body)
			return err
		}
		if err == nil {
			err = l.write(s.answer(body))
		}
		if err != nil {
			return err
		}
	}
}

// serveReadsLoop keeps a connection open on which the master can read this log. It rests until follow has reached a dlnode master.
func (s *slave) serveReadsLoop(ctx context.Context) {
	for wait.For(ctx, s.masterFound) {
		l, _, err := s.dialDlnode(ctx, s.addr)
		if err != nil {
			continue
		}
		_ = s.serveReads(l, false) // whatever ended it, follow reports it too
		l.close()
		if wait.Sleep(ctx, redialPause) && s.Status().State == Following {
			wait.Wake(s.masterFound)
		}
	}
}

func (e *endpoint) answer(body []byte) []byte {
	r := wire.NewReader(body)
	q := request{r.Int(), r.Int(), r.Bool(), r.Bytes()}
	switch {
	case r.Err() != nil || q.size > MaxFrame:
		return answerFrame(nil, fmt.Errorf("want a request for at most %d bytes", MaxFrame))
	case len(q.question) > 0 && e.opts.Answer == nil:
		return answerFrame(nil, errors.New("this node answers no questions"))
	case len(q.question) > 0:
		return answerFrame(e.opts.Answer(q.question))
	case q.base:
		base, _, err := e.sm.Base(q.pos)
		return answerFrame(base, err)
	}
	if end := q.pos + q.size; q.size > 0 && q.pos >= e.log.Start() && end <= e.log.End() && end > 0 {
		for pos := q.pos; pos < end; {
			var err error
			if pos, err = e.opts.Repair.Vouch(context.Background(), pos, end, pos > q.pos); err != nil {
				return answerFrame(nil, err)
			}
		}
	}
	data := make([]byte, q.size)
	_, err := e.log.ReadAt(data, q.pos)
	return answerFrame(data, err)
}

// dialDlnode opens a connection to a master that must be a dlnode, and reads its greeting.
func (e *endpoint) dialDlnode(ctx context.Context, addr string) (*link, greeting, error) {
	l, err := e.dialAndProve(ctx, addr, 0)
	if err != nil {
		return nil, greeting{}, err
	}
	var g greeting
	body, err := l.nextAt(posGreeting)
	if err == nil {
		g, err = parseGreeting(body)
	}
	if err != nil {
		l.close()
		return nil, g, err
	}
	return l, g, nil
}

func (e *endpoint) askMaster(ctx context.Context, addr string, q request) ([]byte, error) {
	l, g, err := e.dialDlnode(ctx, addr)
	if err != nil {
		return nil, err
	}
	defer l.close()
	if e.unrelated(g.lineage) {
		return nil, errNoPeer
	}
	return ask(l.write, l.in, q)
}
