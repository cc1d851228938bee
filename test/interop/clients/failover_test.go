package clients_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
)

const (
	// lanes is the number of a topic's queues, and of the threads that share a producer.
	lanes     = 4
	sendPause = 25 * time.Millisecond
)

// A drill is a Raft group with default settings, under the traffic of the libraries.
type drill struct {
	*testing.T
	*cluster.Cluster
	nameServer string
	ordered    bool
	watch      *testutil.Stopwatch
	streams    []*stream
	stop       chan struct{}
	senders    sync.WaitGroup
}

// A stream is one library's traffic.
type stream struct {
	lib      library
	driver   *driver
	consumer *client

	mu     sync.Mutex
	acked  map[string]time.Time // by body
	counts []int                // of acknowledged sends, by thread
	pause  time.Duration        // the longest that a message took to be acknowledged
	failed []error
}

func TestFailover(t *testing.T) {
	type plan struct {
		name     string
		balanced bool
		fault    func(*drill)
	}
	killLeader := func(d *drill) { d.kill(d.leader()) }
	killFollower := func(i int) func(*drill) { return func(d *drill) { d.kill(d.Others(d.leader())[i]) } }
	l := newLab(t)
	l.stock = true
	var sending sync.Mutex // drills take turns at that, and wait for their consumers together
	together(t, []plan{
		{"leader killed", false, killLeader},
		{"alias killed", false, killFollower(0)},
		{"other follower killed", false, killFollower(1)},
		{"rolling restart", false, (*drill).restartInTurn},
		{"balancer, leader killed", true, killLeader},
		{"balancer, rolling restart", true, (*drill).restartInTurn},
	}, func(p plan) string { return p.name }, func(t *testing.T, p plan) {
		d := &drill{T: t, ordered: p.balanced, watch: testutil.NewStopwatch(t), stop: make(chan struct{})}
		func() {
			sending.Lock()
			defer sending.Unlock()
			defer d.senders.Wait()
			defer close(d.stop)
			d.start(l)
			d.awaitSends()
			p.fault(d)
			d.awaitSends()
		}()
		for _, s := range d.streams {
			d.judge(s)
		}
	})
}

func (d *drill) start(l *lab) {
	settings := brokerSettings[:4:4]
	var front net.Listener
	if d.ordered {
		var err error
		front, err = net.Listen("tcp", "127.0.0.1:0")
		check(d, err)
		settings = append(settings, "balancerAddress="+front.Addr().String())
	}
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: d.ArtifactDir(), Size: 3, Set: settings})
	check(d, err)
	d.Cleanup(func() { check(d, c.Close()) })
	d.Cluster = c
	check(d, c.Heal())
	leader := d.leader()
	d.nameServer = c.Nodes[0].Listen + ";" + c.Nodes[1].Listen + ";" + c.Nodes[2].Listen
	if d.ordered {
		d.nameServer = front.Addr().String()
		balance(d.T, front, append([]*cluster.Node{leader}, c.Others(leader)...))
	}
	for _, lib := range runnable() {
		if lib == java55 { // one 5.x client is load enough
			continue
		}
		s := &stream{lib: lib, acked: map[string]time.Time{}}
		s.driver, err = l.driverFor(d.T, lib, d.nameServer, false)
		check(d, err)
		await(d, func() error { return leader.Client.CreateTopic(d.Context(), string(lib), lanes) })
		s.consumer = d.open(s, "push")
		d.streams = append(d.streams, s)
	}
	for _, s := range d.streams {
		d.addProducer(s, lanes)
	}
	for _, s := range d.streams {
		await(d, func() error { return unless(len(s.consumer.seen()) > 0, "%s has consumed nothing", s.lib) })
	}
}

func (d *drill) open(s *stream, kind string) *client {
	cl, err := s.driver.open(d, command{
		Kind: kind, NameServer: d.nameServer, Topic: string(s.lib), Group: fmt.Sprint("group", serial.Add(1)), Stock: true, Orderly: d.ordered,
	})
	check(d, err)
	return cl
}

func (d *drill) leader() *cluster.Node {
	ctx, cancel := context.WithTimeout(d.Context(), patience)
	defer cancel()
	n, err := d.Leader(ctx)
	check(d, err)
	return n
}

func (d *drill) addProducer(s *stream, threads int) {
	p := d.open(s, "producer")
	for i := range threads {
		s.mu.Lock()
		thread := len(s.counts)
		s.counts = append(s.counts, 0)
		s.mu.Unlock()
		d.senders.Go(func() { d.produce(s, p, thread) })
		if i > 0 {
			continue
		}
		// The Go client publishes a first route's queues before its addresses, and fails a send between the two.
		await(d, func() error {
			s.mu.Lock()
			defer s.mu.Unlock()
			return unless(s.counts[thread] > 0, "%s has sent nothing: %v", s.lib, s.failed)
		})
	}
}

// produce sends numbered messages until the drill stops. It repeats a send that
// fails, as the application of an ordered producer must.
func (d *drill) produce(s *stream, p *client, thread int) {
	cmd := command{Mode: "sync"}
	if d.ordered {
		cmd = command{Mode: "ordered", Queue: thread}
	}
	var began time.Time
	for n := 0; ; {
		select {
		case <-d.stop:
			return
		case <-time.After(sendPause):
		}
		if began.IsZero() {
			began = time.Now()
		}
		body := fmt.Sprint(thread, n)
		cmd.Messages = []message{{Body: body}}
		stalled := d.watch.Stalled()
		_, err := p.do("send", cmd)
		if stalled = d.watch.Stalled() - stalled; err != nil && stalled > time.Second {
			d.Logf("%s: the machine took %v of the 3 s that a stock send has: %v", s.lib, stalled, err)
			continue
		}
		s.mu.Lock()
		if err != nil {
			s.failed = append(s.failed, fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err))
		} else {
			n++
			s.acked[body], s.counts[thread], s.pause = time.Now(), n, max(s.pause, time.Since(began))
			began = time.Time{}
		}
		s.mu.Unlock()
	}
}

// awaitSends waits until every thread has gone round all the queues of both broker names.
func (d *drill) awaitSends() {
	for _, s := range d.streams {
		s.mu.Lock()
		before := slices.Clone(s.counts)
		s.mu.Unlock()
		await(d, func() error {
			s.mu.Lock()
			defer s.mu.Unlock()
			for thread, n := range before {
				if s.counts[thread] < n+4*lanes {
					return fmt.Errorf("%s has stopped sending; its last errors: %v", s.lib, s.failed[max(0, len(s.failed)-2):])
				}
			}
			return nil
		})
	}
}

// kill catches sends at their worst, read by the victim and not yet answered,
// by stopping the other nodes for a moment first. They stay stopped for another,
// so that the retries are there as soon as the news of the death.
func (d *drill) kill(victim *cluster.Node) {
	others := d.Others(victim)
	for _, n := range others {
		check(d, n.Pause())
	}
	time.Sleep(2 * sendPause)
	check(d, victim.Kill())
	time.Sleep(2 * sendPause)
	for _, n := range others {
		check(d, n.Resume())
	}
}

// restartInTurn also starts producers on the way, whose routes are those of each step.
func (d *drill) restartInTurn() {
	leader := d.leader()
	for _, n := range append([]*cluster.Node{leader}, d.Others(leader)...) {
		check(d, n.Stop())
		d.awaitSends()
		check(d, n.Start())
		d.leader()
		for _, s := range d.streams {
			d.addProducer(s, 1)
		}
		d.awaitSends()
	}
}

func (d *drill) judge(s *stream) {
	// While one thread of a C++ producer dials, the others use up their retries at once.
	if !d.ordered && s.lib != cpp && len(s.failed) > 0 {
		d.Errorf("%s: %d sends failed, the first %v", s.lib, len(s.failed), s.failed[0])
	}
	var seen []message
	arrived := map[string]time.Time{}
	await(d, func() error {
		seen = s.consumer.seen()
		for _, m := range slices.Backward(seen) {
			arrived[m.Body] = m.arrived
		}
		for body := range s.acked {
			if arrived[body].IsZero() {
				return fmt.Errorf("%s has consumed %d of %d messages, and not %q", s.lib, len(arrived), len(s.acked), body)
			}
		}
		return nil
	})
	var longest time.Duration
	for body, at := range s.acked {
		longest = max(longest, arrived[body].Sub(at))
	}
	next := map[int]int{}
	for _, m := range seen {
		var thread, n int
		_, err := fmt.Sscan(m.Body, &thread, &n)
		check(d, err)
		if d.ordered && n > next[thread] {
			d.Fatalf("%s consumed message %d of thread %d before message %d", s.lib, n, thread, next[thread])
		}
		next[thread] = max(next[thread], n+1)
	}
	d.Logf("%s: %d sends, %d failed; longest pause of a producer %v, of the consumer %v",
		s.lib, len(s.acked), len(s.failed), s.pause.Round(time.Millisecond), longest.Round(time.Millisecond))
}

// balance gives each connection to the first of nodes that takes it, until the
// test ends. So a fault of that node breaks every connection.
func balance(t *testing.T, front net.Listener, nodes []*cluster.Node) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		check(t, front.Close())
		wg.Wait()
	})
	relay := func(to, from net.Conn) {
		defer context.AfterFunc(ctx, func() { _ = from.Close() })()
		_, _ = io.Copy(to, from) // either way the connection is over
		_ = to.Close()
	}
	wg.Go(func() {
		for {
			near, err := front.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				for _, n := range nodes {
					if far, err := net.Dial("tcp", n.Listen); err == nil {
						wg.Go(func() { relay(near, far) })
						relay(far, near)
						return
					}
				}
				_ = near.Close()
			})
		}
	})
}
