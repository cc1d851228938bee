package jepsenlike

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"dlnode/internal/client"
	"dlnode/internal/remoting"
	"dlnode/test/cluster"
	"dlnode/test/jepsen-like/history"
)

func TestLeaderKilledAgainAndAgain(t *testing.T) {
	play(t, 3, nil, func(r *run) {
		for range 12 {
			r.kill(r.leader())
			r.awaitProgress() // of the other two alone
			r.heal()
			r.linger(300 * time.Millisecond)
		}
	})
}

// A killed process loses no page that it had written, so ASYNC_FLUSH must pass too.
func TestEveryFaultOnEveryTarget(t *testing.T) {
	for _, mode := range flushModes {
		t.Run(mode, func(t *testing.T) { play(t, 3, []string{"flushDiskType=" + mode}, everyFault) })
	}
}

var flushModes = []string{"SYNC_FLUSH", "ASYNC_FLUSH"}

// everyFault plays each pairing of fault and target once, in the seed's order.
func everyFault(r *run) {
	var deck []func()
	for _, target := range [][]int{{0}, {1}, {0, 1}, {1, 2}, {0, 1, 2}} { // 0 is the leader
		for _, fault := range []func(...*cluster.Node){r.kill, r.pause, r.killDuringRecovery} {
			deck = append(deck, func() { r.strike(fault, target) })
		}
	}
	deck = append(deck,
		func() { r.strike(r.stop, []int{0}) },
		func() { r.strike(r.stop, []int{1}) },
		func() { r.strike(r.killAtCheckpoint, []int{0, 1, 2}) },
		func() { r.pause(r.leader()); r.linger(200 * time.Millisecond) }, // shorter than an election
		func() { // a leader that wakes up deposed, and is needed at once
			old := r.leader()
			r.pause(old)
			r.awaitProgress()
			r.kill(r.leader())
			r.each("resume", (*cluster.Node).Resume, []*cluster.Node{old})
			r.awaitProgress()
		},
	)
	for _, i := range r.rng.Perm(len(deck)) {
		deck[i]()
		r.heal()
		r.awaitProgress()
	}
}

// TestWithoutAMajority leaves a leader alone with writes that it cannot commit,
// and then lets the others carry on without it.
func TestWithoutAMajority(t *testing.T) {
	// The lone leader keeps its role, and takes writes, for an election timeout.
	play(t, 3, []string{"dLegerElectionTimeout=1500"}, func(r *run) {
		leader := r.leader()
		followers := r.cluster.Others(leader)
		r.kill(followers...)
		r.outage([]*cluster.Node{leader}, func() {
			r.checkTailIsHidden(leader)
		})
		r.kill(leader)

		r.start(followers[0])
		r.outage(followers[:1], func() {})
		r.start(followers[1])
		r.awaitProgress()
	})
}

func TestSingleNodeKilled(t *testing.T) {
	for _, mode := range flushModes {
		t.Run(mode, func(t *testing.T) {
			play(t, 1, []string{"flushDiskType=" + mode}, func(r *run) {
				for _, fault := range []func(...*cluster.Node){r.kill, r.killDuringRecovery, r.stop, r.kill} {
					r.linger(200 * time.Millisecond)
					fault(r.cluster.Nodes...)
					r.linger(50 * time.Millisecond)
					r.heal()
					r.awaitProgress()
				}
			})
		})
	}
}

func (r *run) note(action string, nodes ...*cluster.Node) {
	words := []string{action}
	for _, n := range nodes {
		words = append(words, n.ID)
	}
	fault := history.Fault{At: r.now(), What: strings.Join(words, " ")}
	record(r, &r.history.Faults, fault)
	r.Logf("%s %7.3f %s", time.Now().Format("15:04:05.000"), fault.At.Seconds(), fault.What)
}

// linger lets up to limit pass, so that the next fault lands at a moment of the
// seed's choosing. Nothing is waited for.
func (r *run) linger(limit time.Duration) { time.Sleep(time.Duration(r.rng.Int64N(int64(limit)))) }

func (r *run) heal() {
	r.must(r.cluster.Heal())
	r.Logf("%s %7.3f all up", time.Now().Format("15:04:05.000"), r.now().Seconds())
}

func (r *run) each(action string, do func(*cluster.Node) error, nodes []*cluster.Node) {
	r.note(action, nodes...)
	for _, n := range nodes {
		r.must(do(n))
	}
}

func (r *run) start(nodes ...*cluster.Node) { r.each("start", (*cluster.Node).Start, nodes) }
func (r *run) stop(nodes ...*cluster.Node)  { r.each("stop", (*cluster.Node).Stop, nodes) }
func (r *run) pause(nodes ...*cluster.Node) { r.each("pause", (*cluster.Node).Pause, nodes) }

func (r *run) kill(nodes ...*cluster.Node) {
	r.note("kill", nodes...)
	r.must(cluster.Kill(nodes...))
}

func (r *run) killDuringRecovery(nodes ...*cluster.Node) {
	r.kill(nodes...)
	for range 2 {
		r.start(nodes...)
		r.linger(60 * time.Millisecond)
		r.kill(nodes...)
	}
}

// killAtCheckpoint strikes when the first node is next seen to write its queue
// files, so during a checkpoint or just after. The other faults come too thick
// for a node under load to reach one.
func (r *run) killAtCheckpoint(nodes ...*cluster.Node) {
	dir := filepath.Join(nodes[0].Store, "consumequeue", queues[0].Topic, "0")
	before, _ := readTree(dir) // there is none before the first checkpoint
	r.must(r.cluster.Await(r.patiently(), func() error {
		now, err := readTree(dir)
		if err == nil && maps.EqualFunc(before, now, bytes.Equal) {
			return fmt.Errorf("%s does not change", dir)
		}
		return err
	}))
	r.kill(nodes...)
}

// strike applies a fault to the nodes of the given ranks: the leader is 0, and
// the seed orders the followers. A majority that is left must carry on.
func (r *run) strike(fault func(...*cluster.Node), ranks []int) {
	leader := r.leader()
	followers := r.cluster.Others(leader)
	if r.rng.IntN(2) == 0 {
		slices.Reverse(followers)
	}
	var victims, survivors []*cluster.Node
	for rank, n := range append([]*cluster.Node{leader}, followers...) {
		if slices.Contains(ranks, rank) {
			victims = append(victims, n)
		} else {
			survivors = append(survivors, n)
		}
	}
	r.linger(100 * time.Millisecond)
	fault(victims...)
	if len(survivors) > len(victims) {
		r.awaitProgress()
		r.linger(500 * time.Millisecond)
		return
	}
	begin := r.now()
	for _, n := range survivors {
		r.probe(n, &r.clients)
	}
	r.linger(time.Second)
	record(r, &r.history.Outages, history.Span{Begin: begin, End: r.now()})
}

// probe starts writes of every kind on a new connection. The load's own may all
// be waiting for answers to what they sent before the fault.
func (r *run) probe(n *cluster.Node, wg *sync.WaitGroup) {
	s := r.connect(n)
	for _, request := range []func(context.Context){s.send, s.send, s.send, s.send, s.createTopic, s.commitAndReadBack()} {
		wg.Go(func() { r.once(request) })
	}
}

// outage records a time without a majority that lasts until the survivors have
// answered a set of probes, or the probes have timed out.
func (r *run) outage(survivors []*cluster.Node, meanwhile func()) {
	begin := r.now()
	var probes sync.WaitGroup
	defer func() {
		probes.Wait()
		record(r, &r.history.Outages, history.Span{Begin: begin, End: r.now()})
	}()
	for _, n := range survivors {
		r.must(r.cluster.Await(r.patiently(), func() error {
			_, err := n.Client.Status(r.patiently())
			return err
		}))
		r.probe(n, &probes)
	}
	meanwhile()
}

// checkTailIsHidden waits until a lone leader's files hold records that it has
// not committed, and asks for some by position. Pulls are the load's part.
func (r *run) checkTailIsHidden(leader *cluster.Node) {
	ctx := r.patiently()
	var hidden []int64
	r.must(r.cluster.Await(ctx, func() error {
		status, err := leader.Client.Status(ctx)
		if err != nil {
			return err
		}
		log, err := readLog(segmentDir(leader), status.MaxOffset)
		if err != nil {
			return err
		}
		for pos := status.CommittedOffset; pos+8 <= status.MaxOffset; pos++ {
			if string(log[pos+4:pos+8]) == recordMagic {
				hidden = append(hidden, pos)
			}
		}
		if len(hidden) == 0 {
			return fmt.Errorf("no record is uncommitted: %+v", status)
		}
		return nil
	}))
	// All at once, since a node that has stepped down holds each miss for a leader.
	var lookups sync.WaitGroup
	defer lookups.Wait()
	for _, pos := range hidden[max(len(hidden)-16, 0):] {
		s := r.connect(leader)
		lookups.Go(func() {
			found, err := s.client.Lookup(ctx, pos)
			if client.HasCode(err, remoting.SystemError) {
				return // not found
			}
			status, statusErr := s.client.Status(ctx) // a follower's last reply may have come in since
			if err := errors.Join(err, statusErr); err != nil {
				r.Error(err)
			} else if pos >= status.CommittedOffset {
				r.Errorf("%s served %+v, past its committed %d", leader.ID, observe(found), status.CommittedOffset)
			}
		})
	}
}

// recordMagic follows the size that starts each record.
const recordMagic = "\xDA\xA3\x20\xA7"
