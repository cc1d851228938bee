package ha

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"dlnode/internal/base/record"
)

// intentFile holds a base state from when a reseed begins until it has ended,
// so that Open can finish it after a crash.
const intentFile = "reseeding"

// replicaFile exists while all of the log is known to be a master's. Becoming a
// master removes it, which works on a full disk too.
const replicaFile = "replica"

const (
	errDivergedAndExpired = divergence("this slave had diverged, and the master has since deleted all that it could compare")
	errUncompared         = divergence("this store may hold messages that it took as a master and no slave got, and the master has deleted all that it could compare")
)

func (s *slave) markReplica() error {
	if s.replica {
		return nil
	}
	err := s.writeState(replicaFile, nil)
	s.replica = err == nil
	return err
}

// checkReplica refuses to drop records that the master may never have had.
func (s *slave) checkReplica() error {
	switch {
	case s.diverged != "":
		return errDivergedAndExpired
	case !s.replica:
		return errUncompared
	}
	return nil
}

// checkFellBehind returns nil if the log may be dropped for one that starts past its
// end, as the greeting describes it. Within one log store times never go back.
func (s *slave) checkFellBehind(g greeting) error {
	if err := s.checkReplica(); err != nil {
		return err
	}
	last := s.intake.last
	if s.newest.end != last { // finding it reads a segment
		err := s.Replay(last-1-(last-1)%s.log.SegmentSize(), last, func(_ int64, r []byte) error {
			s.newest.time = record.Record(r).StoreTime()
			return nil
		})
		if err != nil {
			return err
		}
		s.newest.end = last
	}
	if g.firstTime < s.newest.time {
		return wrongMaster(fmt.Sprintf("it starts past this slave's records, but %v before the newest of them",
			time.Duration(s.newest.time-g.firstTime)*time.Millisecond))
	}
	if s.unrelated(g.lineage) {
		return wrongMaster("it starts past this slave's records, and did not grow from the same beginning: was its store wiped?")
	}
	return nil
}

// reseed replaces the log and the state with a master's base state.
func (in *intake) reseed(base []byte) error {
	had := !in.empty()
	err := in.restore(base, func(pos int64) error {
		if pos%in.log.SegmentSize() != 0 || had && pos < in.last {
			return fmt.Errorf("the master's log starts at pos %d, which is not a segment past this slave's records", pos)
		}
		return in.writeState(intentFile, base)
	})
	if err != nil {
		return err
	}
	in.restart()
	if had {
		in.opts.Logger.Warn("this slave was behind the master's first segment, and starts again from there", "pos", in.log.Start())
	}
	return nil
}

// reseedBare is reseed without a master's metadata, which only a dlnode master sends.
func (s *slave) reseedBare(pos int64) error {
	if s.intake.empty() && s.log.End() == pos {
		return nil
	}
	return s.intake.reseed(s.sm.BareBase(pos))
}

// restore changes nothing unless the base state is sound and begin accepts its position.
func (ll *localLog) restore(base []byte, begin func(pos int64) error) error {
	ll.confirmMu.Lock()
	defer ll.confirmMu.Unlock()
	err := ll.sm.Restore(base, func(pos int64, _ []byte) error {
		if err := begin(pos); err != nil {
			return err
		}
		ll.committed = pos
		ll.confirmed.Store(max(ll.confirmed.Load(), pos))
		return ll.log.Reset(pos)
	})
	if err != nil {
		return err
	}
	return ll.opts.FS.Remove(ll.statePath(intentFile))
}

// finishReseed must succeed before anything is appended, or a later start would drop that.
func (ll *localLog) finishReseed() error {
	base, err := ll.opts.FS.ReadFile(ll.statePath(intentFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && ll.opts.ReadOnly {
		err = errors.New("the slave stopped while it took a base state from its master; start it to finish that")
	}
	if err != nil {
		return err
	}
	return ll.restore(base, func(int64) error { return nil })
}
