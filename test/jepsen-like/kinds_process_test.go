package jepsenlike

import (
	"context"
	"fmt"
	"slices"
	"time"

	"dlnode/internal/base/fault/control"
	"dlnode/test/cluster"
	"dlnode/test/faults"
	"dlnode/test/jepsen-like/history"
)

var processKinds = []kind{
	{"kill", 0, anyNodes, plain((*round).kill)},
	{"kill of the leader", always, []target{leader}, plain((*round).kill)},
	{"SIGTERM", opens, oneNode, plain((*round).stop)},
	{"pause", 0, anyNodes, plain((*round).pause)},
	{"short pause", 0, oneNode, plain(func(r *round, victims nodes) {
		r.pause(victims)
		r.linger(20*time.Millisecond, 200*time.Millisecond)
		r.each(victims, (*cluster.Node).Resume)
	})},
	{"deposed leader wakes", raftOnly | alone, []target{leader}, plain(func(r *round, victims nodes) {
		r.pause(victims)
		r.awaitProgress()
		r.kill(nodes{r.leader()}) // so that it is needed at once
		r.each(victims, (*cluster.Node).Resume)
	})},

	crashUnderLoad(control.LogSync), crashUnderLoad(control.SegmentRoll), crashUnderLoad(control.BaseState), crashUnderLoad(control.Checkpoint),
	{"crash in recovery", opens | unsyncs, oneNode, plain(func(r *round, victims nodes) {
		s := r.status(victims[0])
		r.kill(victims)
		r.arm(victims[0], control.Recovery, int((s.MaxOffset-s.MinOffset)/segmentSize)+20)
		r.must(victims[0].Start())
		r.awaitCrash(victims[0])
	})},
	{"crash in vote", raftOnly | alone, []target{follower}, plain(func(r *round, victims nodes) {
		old := r.leaderBut(victims[0])
		r.arm(victims[0], control.Vote, 2)
		r.must(old.Pause())
		r.awaitCrash(victims[0])
		r.must(old.Resume())
	})},
	{"crash in truncation", raftOnly | alone, []target{leader}, plain(crashInTruncation)},
	{"clock jump", onClock | mild, anyNodes, func(r *round, victims nodes) func() {
		return r.skew(victims, time.Duration(oneOf(r, -1, 1)*(1+r.rng.IntN(12)))*time.Hour)
	}},
}

// plain is for a fault that needs no heal of its own.
func plain(inject func(*round, nodes)) func(*round, nodes) func() {
	return func(r *round, victims nodes) func() {
		inject(r, victims)
		return nil
	}
}

func (r *round) kill(victims nodes)  { r.must(cluster.Kill(victims...)) }
func (r *round) stop(victims nodes)  { r.each(victims, (*cluster.Node).Stop) }
func (r *round) pause(victims nodes) { r.each(victims, (*cluster.Node).Pause) }
func (r *round) start(victims nodes) { r.each(victims, (*cluster.Node).Start) }

// arm has n die at a point, or up to that many disk calls later.
func (r *round) arm(n *cluster.Node, point control.Point, calls int) {
	calls = r.rng.IntN(calls)
	r.remark(fmt.Sprint(calls, " disk calls in"))
	n.CrashAt(point, calls)
}

// awaitCrash waits for an armed node to die. Half the time its power goes with it.
func (r *round) awaitCrash(n *cluster.Node) {
	begin := r.now()
	r.patiently("reach the crash point", n.AwaitExit)
	if r.rng.IntN(2) == 0 && r.volumes[n] != nil {
		r.remark("with a power cut")
		r.dropUnsynced(nodes{n}, begin, true)
	}
}

func crashUnderLoad(point control.Point) kind {
	return kind{"crash in " + point.String(), opens | unsyncs, oneNode, plain(func(r *round, victims nodes) {
		r.arm(victims[0], point, 8)
		defer r.flood()()
		r.awaitCrash(victims[0])
	})}
}

// crashInTruncation leaves a leader with a tail that its successor will cut.
func crashInTruncation(r *round, victims nodes) {
	old := victims[0]
	r.network.Isolate(old, faults.Silent)
	r.burst()
	r.await("elect a successor", func(context.Context) error { // progress alone could be the old leader's false word
		if !slices.ContainsFunc(r.cluster.Others(old), func(n *cluster.Node) bool { return r.status(n).Role == "leader" }) {
			return fmt.Errorf("no node but %s leads", old.ID)
		}
		return nil
	})
	r.awaitProgress()
	r.arm(old, control.Truncation, 3)
	r.must(r.network.Heal())
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if old.AwaitExit(ctx) != nil { // it had none
		r.remark("at start")
		_ = old.Kill() // it may have got there just now
		r.arm(old, control.Truncation, 3)
		r.must(old.Start())
		r.awaitCrash(old)
	}
}

// skew sets the victims' clocks.
func (r *round) skew(victims nodes, offset time.Duration) (heal func()) {
	r.remark(fmt.Sprint("by ", offset))
	r.skews.Add(1)
	at := record(r, &r.history.Skews, history.Span{Begin: r.now(), End: history.Never})
	r.leap = max(r.leap, offset)
	for _, n := range victims {
		n.SetClock(offset)
	}
	return func() {
		for _, n := range victims {
			n.SetClock(0)
		}
		r.history.Skews[at].End = r.now()
		r.skews.Add(-1)
	}
}
