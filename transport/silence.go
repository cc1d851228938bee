package transport

import (
	"context"
	"slices"
	"time"

	"dlnode/internal/base/wait"
)

// epoch lets a monotonic time fit an integer.
var epoch = time.Now()

// silence is how long no leader has been heard.
func (w *leaderWatch) silence() time.Duration {
	return time.Since(epoch) - time.Duration(w.heardAt.Load())
}

func (w *leaderWatch) hear() { w.heardAt.Store(int64(time.Since(epoch))) }

// status is the replica's, for a probe.
func (t *Transport) status() Status {
	s := t.replica.Status()
	s.Silent = t.watch.silence() >= t.opts.Timeout
	return s
}

// watchSilence replaces a silent leader as soon as a majority has missed it for
// the election timeout. Raft's random timers would take up to three times that.
// It tries once for each leader, and not for long: Raft's timers do the rest.
func (t *Transport) watchSilence() {
	w := &t.watch
	var tried *reign
	for pause := t.opts.Timeout; wait.Sleep(t.ctx, pause); {
		lost, silence := w.last.Load(), w.silence()
		if pause = t.opts.Timeout - silence; pause > 0 {
			continue
		}
		own := t.replica.Status()
		if lost == nil || lost == tried || own.Term != lost.term || silence > 3*t.opts.Timeout {
			pause = t.opts.Timeout
			continue
		}
		if pause = rankDelay; !t.isHeir(own) {
			continue
		}
		tried = lost
		w.ballotMu.Lock()
		if w.silence() >= t.opts.Timeout && t.Campaign(own.Term) == nil {
			t.opts.Logger.Info("a majority finds the leader silent; campaigning", "leader", lost.leader)
		}
		w.ballotMu.Unlock()
	}
}

// isHeir does a pre-vote's work: nobody leads, a majority hears no leader, and
// of those this replica has the best log.
func (t *Transport) isHeir(own Status) bool {
	ctx, cancel := context.WithTimeout(t.ctx, t.opts.Timeout/6)
	defer cancel()
	heard, r := t.Probe(ctx, func(map[string]Status) bool { return false }), t.roster.Load()
	for id, s := range heard {
		if !slices.Contains(r.voters, id) {
			continue
		}
		better := own.behind(s.LastIndex, s.LastTerm) || !s.behind(own.LastIndex, own.LastTerm) && id < t.opts.ID
		if s.Leading || s.Term > own.Term || s.Silent && s.Voting && !s.Sick && better {
			return false
		}
	}
	return r.majority(func(id string) bool { return id == t.opts.ID || heard[id].Silent && heard[id].Voting })
}
