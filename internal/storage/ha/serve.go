package ha

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
)

// sendBytes is how much of the log goes into one write, in as many frames as it takes.
const sendBytes = 256 << 10

// maxConns limits the connections to the HA port, each of which may hold sendBytes.
const maxConns = 64

// peer is a connection to the HA port that has said where to start.
type peer struct {
	Peer
	conn    timedConn
	from    int64 // the first byte that it was sent
	offered chan struct{}

	sendMu sync.Mutex // held from before a write until sent counts it
	sent   atomic.Int64

	// Under master.peerMu. A dlnode peer is no slave until it has compared its log.
	isSlave bool
	reached int64
}

// serveConn serves a new connection.
func (m *master) serveConn(conn net.Conn) {
	m.peerMu.Lock()
	defer m.peerMu.Unlock()
	if m.ctx.Err() != nil || m.conns == maxConns {
		_ = conn.Close()
		return
	}
	if m.conns++; m.conns == maxConns {
		m.opts.Logger.Warn("the HA port is full, and closes further connections", "connections", maxConns)
	}
	m.serving.Go(func() {
		ctx, cancel := context.WithCancelCause(m.ctx)
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		p := &peer{Peer: Peer{Addr: conn.RemoteAddr().String()}, conn: m.connect(conn), offered: make(chan struct{}, 1)}
		var sending sync.WaitGroup
		reports := bufio.NewReader(p.conn)
		follows, err := m.greet(ctx, p, reports)
		if follows {
			m.addPeer(p)
			m.peersChanged()
			m.checkHeard()
			sending.Go(func() { cancel(m.send(ctx, p)) })
			err = m.readReports(p, reports)
		}
		cancel(err)
		sending.Wait()
		m.removePeer(p, context.Cause(ctx))
	})
}

// greet reads where the peer wants to start. A dlnode may have come for something else, which greet then serves.
func (m *master) greet(ctx context.Context, p *peer, reports *bufio.Reader) (follows bool, err error) {
	if p.from, err = readReport(reports); err != nil {
		return false, err
	}
	start, end := m.log.Start(), m.offered.Load()
	if p.isSlave = p.from != reportNothing; p.isSlave {
		if err := p.conn.Admit(proof.Slave, "", ""); err != nil {
			return false, err
		}
		if p.from == 0 {
			p.from = max(start, end-end%m.log.SegmentSize()) // RocketMQ's rule for an empty slave
		}
	} else {
		g, err := m.greeting(start, end)
		if err != nil {
			return false, err
		}
		kind, body, err := admitSlave(p.conn, reports, g)
		switch {
		case err != nil:
		case kind == posHello:
			err = m.acceptHello(p, body, start)
		case kind == posRequest:
			_, err = p.conn.Write(m.answer(body))
		case kind == posOffer:
			var o offer
			if o, err = parseOffer(body); err == nil {
				err = m.sendRequests(ctx, p, reports, o)
			}
		default:
			err = fmt.Errorf("a frame at pos %d where a hello is due", kind)
		}
		if err != nil || kind != posHello {
			return false, err
		}
	}
	if p.from < start || p.from > end {
		return false, fmt.Errorf("it asks for pos %d, but the log spans %d to %d: if it is a slave, it has diverged or what it needs has expired", p.from, start, end)
	}
	p.sent.Store(p.from)
	p.reached = p.from
	return true, nil
}

func (m *master) greeting(start, end int64) (g greeting, err error) {
	g = greeting{
		Identity: m.opts.Self, name: m.opts.Name, segmentSize: m.log.SegmentSize(), start: start, end: end,
		lineage: m.lineage(), foreign: m.Foreign(),
	}
	if !m.waitsForSlave && !m.opts.SyncFlush { // in any other mode a slave keeps all that it has
		g.resumptions = m.pairState().Resumptions
	}
	g.firstTime, err = m.firstTime(start, end)
	return g, err
}

// acceptHello takes a hello, and sends a base state if it asks for one.
func (m *master) acceptHello(p *peer, body []byte, start int64) error {
	h, err := parseHello(body)
	if p.Identity, p.from = h.Identity, h.from; err != nil || !h.reseed {
		return err
	}
	if h.from != start {
		return fmt.Errorf("it asks for the state at pos %d, but the log starts at %d", h.from, start)
	}
	base, _, err := m.sm.Base(start)
	if err == nil {
		_, err = p.conn.Write(appendFrame(posBase, base))
	}
	return err
}

// firstTime is when the log's first record was stored or, in an empty log, the soonest that it will be.
func (m *master) firstTime(start, end int64) (int64, error) {
	if start >= end {
		return m.opts.Clock().UnixMilli(), nil
	}
	head := make(record.Record, record.MinSize)
	_, err := m.log.ReadAt(head, start)
	return head.StoreTime(), err
}

func (m *master) addPeer(p *peer) {
	m.peerMu.Lock()
	defer m.peerMu.Unlock()
	if m.peers = append(m.peers, p); p.isSlave {
		m.opts.Logger.Info("a slave has connected", "addr", p.Addr, "pos", p.from)
	}
}

func (m *master) removePeer(p *peer, cause error) {
	m.peerMu.Lock()
	m.conns--
	added := slices.Contains(m.peers, p)
	m.peers = slices.DeleteFunc(m.peers, func(other *peer) bool { return other == p })
	m.peerMu.Unlock()
	wait.Wake(m.progress)
	if m.releaseMeta(); added {
		m.peersChanged()
	}
	switch {
	case m.ctx.Err() != nil, errors.Is(cause, context.Canceled), m.logUnproved(cause):
	case added && p.isSlave:
		m.opts.Logger.Warn("lost a slave", "addr", p.Addr, "pos", p.reached, "cause", cause)
	case !isNetwork(cause):
		m.opts.Logger.Warn("closing a connection to the HA port", "addr", p.Addr, "cause", cause)
	}
}

func (m *master) readReports(p *peer, reports *bufio.Reader) error {
	for {
		pos, err := readReport(reports)
		if err != nil {
			return err
		}
		if pos > p.sent.Load() {
			p.sendMu.Lock() // the write that it answers may not have returned yet
			sent := p.sent.Load()
			p.sendMu.Unlock()
			if pos > sent {
				return fmt.Errorf("it reports pos %d, but was sent the log only up to %d", pos, sent)
			}
		}
		if pos < reportNothing {
			return fmt.Errorf("it reports pos %d", pos)
		}
		if pos >= p.from {
			m.acknowledge(p, pos)
		}
	}
}

func (m *master) acknowledge(p *peer, pos int64) {
	m.peerMu.Lock()
	if !p.isSlave {
		m.opts.Logger.Info("a slave has connected", "id", p.ID, "addr", p.Addr, "pos", pos)
	}
	advanced, joined := pos > p.reached, !p.isSlave
	if p.isSlave = true; advanced {
		p.reached, m.lastAcked = pos, max(m.lastAcked, pos)
	}
	m.peerMu.Unlock()
	if joined {
		m.checkHeard()
	}
	if advanced {
		m.replicated(p.from, pos)
		wait.Wake(m.progress)
	}
}

// offer lets the slaves have the log up to end.
func (m *master) offer(end int64) {
	m.offered.Store(end)
	m.peerMu.Lock()
	defer m.peerMu.Unlock()
	for _, p := range m.peers {
		wait.Wake(p.offered)
	}
}

// send streams the log to a peer, and heartbeats while there is none to send.
func (m *master) send(ctx context.Context, p *peer) error {
	var buf []byte
	idle := time.NewTimer(m.opts.Heartbeat)
	defer idle.Stop()
	for pos, sound := p.from, p.from; ; idle.Reset(m.opts.Heartbeat) {
		buf = buf[:0]
		for pos == m.offered.Load() && len(buf) == 0 {
			select {
			case <-ctx.Done():
				return errors.New("the connection has ended")
			case <-p.offered:
			case <-idle.C:
				buf = appendHeader(buf, pos, 0)
			}
		}
		if end := m.offered.Load(); pos == sound && pos < end {
			var err error
			if sound, err = m.opts.Repair.Vouch(ctx, pos, min(end, pos+sendBytes), pos > p.from); err != nil {
				return err
			}
		}
		for end := min(sound, m.offered.Load()); pos < end && len(buf) < sendBytes; {
			size := int(min(end-pos, m.log.Room(pos), int64(m.opts.FrameSize)))
			buf = slices.Grow(appendHeader(buf, pos, size), size)
			if _, err := m.log.ReadAt(buf[len(buf):len(buf)+size], pos); err != nil {
				return err
			}
			buf, pos = buf[:len(buf)+size], pos+int64(size)
		}
		// Bytes that a kill would take from the master must not reach a slave: it would be ahead.
		// Nor may those that a power cut would, unless the next start will know of that slave.
		keep := m.log.WriteOut
		if m.slavesUnsaved.Load() {
			keep = m.log.Sync
		}
		if err := keep(pos); err != nil {
			return err
		}
		p.sendMu.Lock()
		_, err := p.conn.Write(buf)
		if err == nil {
			p.sent.Store(pos)
		}
		p.sendMu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (m *master) anySlave(is func(*peer) bool) bool {
	m.peerMu.Lock()
	defer m.peerMu.Unlock()
	return slices.ContainsFunc(m.peers, func(p *peer) bool { return p.isSlave && is(p) })
}

// hasSlaveNear reports whether a slave is close enough to end to be waited for.
func (m *master) hasSlaveNear(end int64) bool {
	return m.anySlave(func(p *peer) bool { return end-p.reached < m.opts.MaxSlaveLag })
}

func (m *master) slaves() (slaves []Peer, lag int64) {
	m.peerMu.Lock()
	defer m.peerMu.Unlock()
	var reached int64
	for _, p := range m.peers {
		if p.isSlave {
			slaves, reached = append(slaves, p.Peer), max(reached, p.reached)
		}
	}
	if slaves == nil {
		reached = max(m.lastAcked, m.log.Start())
	}
	return slaves, m.offered.Load() - reached
}
