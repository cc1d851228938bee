package ha

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
)

const (
	// overlapBytes is how much of its log a slave compares with its master's. It
	// covers the newest record from its header on, whose store time, host and
	// queue offset no other history would have at the same position.
	overlapBytes = 5 << 20
	// commitBytes is how much a slave gathers for one commit, if more keeps coming.
	commitBytes = 1 << 20
	// divergedFile holds slave.diverged.
	divergedFile = "diverged"
	redialPause  = 100 * time.Millisecond
	// refusedPause is short, since the two nodes may be about to load the same new secret.
	refusedPause = 500 * time.Millisecond
	// warningPause spaces out the log lines of a slave that keeps failing.
	warningPause = time.Minute

	advice = "This slave keeps its data and acknowledges nothing. If the master's log is the one to keep, stop this node, " +
		"move its store away and start it again. If this one is, stop the master, run dlnode promote here, " +
		"and start the old master as its slave."
)

// divergence says how a slave's log differs from its master's.
type divergence string

func (d divergence) Error() string { return string(d) + ". " + advice }

// wrongMaster says why a master cannot be the one that this slave's log came from.
type wrongMaster string

func (s wrongMaster) Error() string {
	return "haMasterAddress leads to the master of another log: " + string(s)
}

func ahead(own, masters int64) divergence {
	return divergence(fmt.Sprintf("this slave is ahead of its master: its log ends at pos %d, the master's at %d", own, masters))
}

// slave follows a master, on one goroutine, which owns its fields while it runs.
type slave struct {
	*endpoint
	*statusBoard
	addr        string
	intake      intake
	upstream    Peer          // the master, if the last attempt reached it
	greeted     bool          // it is a dlnode
	lineage     string        // its log's
	masterFound chan struct{} // wakes serveReadsLoop
	// diverged is the last divergence, until a comparison succeeds. It is kept
	// on disk: a master that has since expired the part that differs would seem to be merely ahead.
	diverged   string
	lastWarned time.Time
	replica    bool                      // replicaFile exists
	newest     struct{ end, time int64 } // of the last record, when checkFellBehind last looked

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// startSlave takes the position where the log's last record ends.
func startSlave(e *endpoint, status *statusBoard, addr string, last int64) (*slave, error) {
	s := &slave{endpoint: e, statusBoard: status, intake: intake{localLog: e.localLog, last: last}, masterFound: make(chan struct{}, 1)}
	saved, err := e.opts.FS.ReadFile(e.statePath(divergedFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.diverged = printable(string(saved))
	_, err = e.opts.FS.ReadFile(e.statePath(replicaFile))
	if s.replica = err == nil; err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s.start(addr)
	return s, nil
}

func (s *slave) start(addr string) {
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	s.addr, s.upstream, s.lastWarned = addr, Peer{}, time.Time{}
	s.askAddr.Store(&addr)
	s.intake.restart()
	if addr == "" {
		s.setProblem("no master's address is set (haMasterAddress)")
		return
	}
	s.setProblem("")
	s.running.Go(func() { s.run(ctx) })
	s.running.Go(func() { s.serveReadsLoop(ctx) })
}

func (s *slave) stop() {
	s.cancel()
	s.running.Wait()
}

func (s *slave) setProblem(problem string) {
	if s.diverged != "" {
		s.publishStatus(Status{Slave: true, State: Diverged, Problem: s.diverged, Master: s.upstream})
	} else {
		s.publishStatus(Status{Slave: true, State: Connecting, Problem: problem, Master: s.upstream})
	}
}

func (s *slave) run(ctx context.Context) {
	for wasNetwork := false; ; {
		err := s.follow(ctx)
		if ctx.Err() != nil {
			return
		} else if errors.Is(err, errLogChanged) {
			continue
		}
		if _, is := errors.AsType[wrongMaster](err); is || isNetwork(err) {
			s.upstream = Peer{}
		}
		pause, say := s.opts.Heartbeat, s.opts.Logger.Error
		if isNetwork(err) {
			pause, say = redialPause, s.opts.Logger.Warn
		} else if errors.Is(err, errRefused) || errors.Is(err, proof.ErrUnproved) {
			pause = min(pause, refusedPause)
		} else if _, is := errors.AsType[divergence](err); is {
			if pause = s.opts.Housekeeping; s.diverged == "" {
				s.diverged, s.lastWarned = err.Error(), time.Time{}
				err = errors.Join(err, s.writeState(divergedFile, []byte(s.diverged)))
			}
		}
		if time.Since(s.lastWarned) > warningPause || wasNetwork && !isNetwork(err) {
			s.lastWarned = time.Now()
			say("not following the master", "addr", s.addr, "cause", err)
		}
		wasNetwork = isNetwork(err)
		if s.setProblem(err.Error()); s.upstream.Addr != "" {
			s.watch(ctx, pause)
			pause = min(pause, redialPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// watch waits out a pause on a connection that asks for nothing, and so returns as soon as the master ends.
func (s *slave) watch(ctx context.Context, pause time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	l, err := s.dialAndProve(ctx, s.addr)
	if err != nil {
		return
	}
	defer l.close()
	for err == nil {
		_, err = l.next()
	}
}

// follow copies the master's log until that fails.
//
// It opens with a report of 0, whatever it holds. A Java master takes the first
// report for an acknowledgement, and so would answer SEND_OK, for want of any
// check, to everything below the position of a slave that is ahead.
func (s *slave) follow(ctx context.Context) error {
	s.upstream = Peer{}
	l, err := s.dialAndProve(ctx, s.addr, 0)
	if err != nil {
		return err
	}
	defer l.close()
	first, err := l.next()
	if err != nil {
		return err
	}
	var g greeting
	if first.pos == posGreeting {
		if g, err = parseGreeting(first.data); err != nil {
			return err
		}
	}
	s.upstream, s.greeted, s.lineage = Peer{g.Identity, s.addr}, first.pos == posGreeting, g.lineage
	if err := s.finishReseed(); err != nil {
		return err
	}
	s.intake.fromJava = !s.greeted
	if s.intake.restart(); !s.greeted {
		l.unread = true
		return s.followJava(ctx, l, first.pos)
	}
	err = s.followGreeting(ctx, l, g)
	if _, is := errors.AsType[divergence](err); is {
		if dropped, err := s.refetchSuspect(ctx, g); dropped || err != nil {
			return cmp.Or(err, errLogChanged)
		}
		return s.cutLostTail(ctx, g, err)
	}
	return err
}

func (s *slave) followGreeting(ctx context.Context, l *link, g greeting) error {
	in := &s.intake
	h := hello{Identity: s.opts.Self, from: g.start}
	if g.segmentSize != s.log.SegmentSize() {
		return fmt.Errorf("mappedFileSizeCommitLog is %d on the master and %d here: they must be equal", g.segmentSize, s.log.SegmentSize())
	}
	wait.Wake(s.masterFound)
	if g.foreign {
		if err := s.MarkForeign(); err != nil {
			return err
		}
	}
	switch {
	case in.empty():
		h.reseed = g.start != s.log.End()
	case s.log.End() > g.end:
		return s.giveTail(l, g)
	case in.last > g.start:
		h.from = max(g.start, s.intake.overlapStart())
	default:
		if err := s.checkFellBehind(g); err != nil {
			return err
		}
		h.reseed = true
	}
	if err := l.write(h.frame()); err != nil {
		return err
	}
	if h.reseed {
		base, err := l.nextAt(posBase)
		if err == nil {
			err = in.reseed(base)
		}
		if err != nil {
			return err
		}
	}
	return s.copyLog(ctx, l, h.from)
}

func (in *intake) overlapStart() int64 {
	newest := in.last - 1
	return max(newest-newest%in.log.SegmentSize(), in.last-overlapBytes)
}

// copyLog takes the master's log from pos on. It compares the part that is here
// already, and only then acknowledges anything.
func (s *slave) copyLog(ctx context.Context, l *link, pos int64) error {
	in := &s.intake
	for own := in.pos; pos < own; {
		data, err := l.nextData(pos)
		if errors.Is(err, errNothingThere) {
			return ahead(own, pos)
		} else if err != nil {
			return err
		}
		known := min(int64(len(data)), own-pos)
		if err := in.compare(pos, data[:known]); err != nil {
			return err
		}
		in.add(data[known:])
		pos += int64(len(data))
	}
	if err := s.markReplica(); err != nil {
		return err
	}
	_ = s.updatePair(func(p *pairState) { p.Lineage = s.lineage }) // a full disk leaves the last, which errs toward keeping records
	if s.diverged != "" {
		if err := s.opts.FS.Remove(s.statePath(divergedFile)); err != nil {
			return err
		}
	}
	s.diverged, s.lastWarned = "", time.Time{}
	s.opts.Logger.Info("following the master", "addr", s.addr, "pos", s.log.End())
	s.publishStatus(Status{Slave: true, State: Following, Master: s.upstream})
	for reported, fed := int64(reportNothing), time.Now(); ; {
		if !l.frameWaiting() || len(in.buf) >= commitBytes {
			if err := in.commit(); err != nil {
				return err
			}
			// Within a blank the log's end is ahead of what has been sent.
			if end := min(s.log.End(), in.pos); end > reported {
				if err := l.report(end); err != nil {
					return err
				}
				reported = end
			}
		}
		data, err := l.nextAt(in.pos)
		if err != nil {
			return err
		}
		if len(data) > 0 {
			fed = time.Now()
		} else if !s.greeted && time.Since(fed) > s.opts.Housekeeping {
			if err := s.checkStream(ctx); err != nil {
				return err
			}
			fed = time.Now()
		}
		in.add(data)
	}
}

// compare checks bytes of the master's log against this one's, as far as the
// last record and the marker of a blank after it. A blank's other bytes are undefined.
func (in *intake) compare(pos int64, masters []byte) error {
	from := max(pos, in.overlapStart())
	to := min(pos+int64(len(masters)), in.last+record.BlankSize)
	if from >= to {
		return nil
	}
	for masters = masters[from-pos : to-pos]; ; from, masters = from+1, masters[1:] {
		own := make([]byte, len(masters))
		if _, err := in.log.ReadAt(own, from); err != nil || bytes.Equal(own, masters) {
			return err
		}
		for i := 0; own[i] == masters[0]; i++ {
			from, masters = from+1, masters[1:]
		}
		// Damage here is no divergence.
		end, err := in.opts.Repair.Mend(from)
		if err != nil {
			return err
		}
		if end > from {
			skip := min(end-from, int64(len(masters))) - 1
			from, masters = from+skip, masters[skip:]
		} else if _, err := in.log.ReadAt(own[:1], from); err != nil {
			return err
		} else if own[0] != masters[0] {
			break
		}
	}
	return divergence(fmt.Sprintf("this slave has diverged from its master: their logs differ at pos %d", from))
}
