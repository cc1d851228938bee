package failures_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/cluster"
)

// deferredRig is a cluster with the topic Later, of one queue.
type deferredRig struct {
	*cluster.Cluster
	t   *testing.T
	ctx context.Context
}

func newDeferredRig(t *testing.T, size int, settings ...string) *deferredRig {
	t.Parallel()
	o := cluster.Options{Binary: binary, Dir: t.TempDir(), Size: size}
	o.Set = append([]string{"mappedFileSizeCommitLog=8388608", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000", cluster.Steady}, settings...)
	c, err := cluster.New(o)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, c.Close()) })
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	r := &deferredRig{c, t, ctx}
	testutil.Must(t, c.Heal())
	r.await(func() error { return r.leader().Client.CreateTopic(ctx, "Later", 1) })
	return r
}

func (r *deferredRig) await(ready func() error) {
	r.t.Helper()
	testutil.Must(r.t, r.Await(r.ctx, ready))
}

func (r *deferredRig) leader() *cluster.Node {
	r.t.Helper()
	n, err := r.Leader(r.ctx)
	testutil.Must(r.t, err)
	return n
}

// send tries again until it is acknowledged. The unique key keeps a second copy out,
// except of a half, whose other copy nobody commits.
func (r *deferredRig) send(n *cluster.Node, body string, pairs ...string) (receipt client.Receipt) {
	r.t.Helper()
	m := store.Message{Topic: "Later", Body: []byte(body), Properties: store.Properties("").With("UNIQ_KEY", body)}
	for pair := range slices.Chunk(pairs, 2) {
		m.Properties = m.Properties.With(pair[0], pair[1])
	}
	r.await(func() (err error) {
		receipt, err = n.Client.Send(r.ctx, m)
		return err
	})
	return receipt
}

// begin stores a half, and returns the maker of the request that ends it.
func (r *deferredRig) begin(n *cluster.Node, body string) func(outcome int64) *remoting.Command {
	receipt := r.send(n, body, "TRAN_MSG", "true", "PGROUP", "p")
	_, pos, err := store.ParseID(receipt.IDs[0])
	testutil.Must(r.t, err)
	return func(outcome int64) *remoting.Command {
		req := &remoting.Command{Code: remoting.EndTransaction}
		req.Add("producerGroup", "p")
		req.AddInt("tranStateTableOffset", receipt.QueueOffset)
		req.AddInt("commitLogOffset", pos)
		req.AddInt("commitOrRollback", outcome)
		return req
	}
}

// call returns nil if no answer came.
func (r *deferredRig) call(n *cluster.Node, req *remoting.Command) *remoting.Command {
	c, err := remoting.Dial(r.ctx, n.Listen)
	if err != nil {
		return nil
	}
	defer c.Close()
	resp, _ := c.Call(r.ctx, req)
	return resp
}

// awaitCount returns all that the node has, once that is count or more.
func (r *deferredRig) awaitCount(n *cluster.Node, count int) (all []store.Message) {
	r.t.Helper()
	r.await(func() error {
		if total, err := n.Client.Total(r.ctx, "Later", 1); err != nil || total < int64(count) {
			return fmt.Errorf("%s has %d of %d messages: %w", n.ID, total, count, err)
		}
		all = nil
		return n.Client.Consume(r.ctx, client.Consumer{Topic: "Later", FromFirst: true, Patience: time.Minute}, func(m *store.Message) error {
			all = append(all, *m)
			all[len(all)-1].Body = slices.Clone(m.Body)
			return nil
		})
	})
	return all
}

// replace kills the node that takes writes, and brings all back.
func (r *deferredRig) replace(n *cluster.Node) {
	if testutil.Must(r.t, n.Kill()); len(r.Nodes) > 1 {
		r.leader()
	}
	testutil.Must(r.t, r.Heal())
}

func TestKilledAmongCommitsEachTransactionHasOneOutcome(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"leader": 3, "classic node": 1} {
		t.Run(name, func(t *testing.T) {
			const total = 300
			r := newDeferredRig(t, size)
			var ends []func(int64) *remoting.Command
			for i := range total {
				ends = append(ends, r.begin(r.Nodes[i%size], strconv.Itoa(i)))
			}

			// Three producers race through all of them, each at its own node; the third rolls every other back.
			var mu sync.Mutex
			won := make([][]int64, total)
			var producers sync.WaitGroup
			halfway, killed := make(chan struct{}), make(chan struct{})
			defer producers.Wait()
			release := sync.OnceFunc(func() { close(killed) })
			defer release()
			for p := range 3 {
				producers.Go(func() {
					for i, end := range ends {
						if p == 0 && i == total/3 {
							close(halfway)
						} else if i == total-10 {
							<-killed
						}
						outcome := int64(record.Committed)
						if p == 2 && i%2 == 1 {
							outcome = record.RolledBack
						}
						resp := r.call(r.Nodes[p%size], end(outcome))
						for (resp == nil || resp.Code == remoting.ServiceNotAvailable) && wait.Sleep(r.ctx, 20*time.Millisecond) {
							resp = r.call(r.Nodes[p%size], end(outcome))
						}
						if mu.Lock(); resp != nil && resp.Code == remoting.Success {
							won[i] = append(won[i], outcome)
						}
						mu.Unlock()
					}
				})
			}
			leader := r.leader()
			<-halfway
			r.replace(leader)
			release()
			producers.Wait()
			_, err := r.Settle(r.ctx)
			testutil.Must(t, err)

			for _, n := range r.Nodes {
				times := make([]int, total)
				for _, m := range r.awaitCount(n, total/2) {
					i, _ := strconv.Atoi(string(m.Body))
					times[i]++
				}
				for i, outcomes := range won {
					must, mustNot := i%2 == 0 || slices.Contains(outcomes, record.Committed), slices.Contains(outcomes, record.RolledBack)
					if len(outcomes) > 1 || times[i] > 1 || must && times[i] == 0 || mustNot && times[i] > 0 {
						t.Errorf("%s: message %d came %d times, after the outcomes %v", n.ID, i, times[i], outcomes)
					}
				}
			}
		})
	}
}

func TestKilledAmongTimersEachArrivesOnceAndNoneEarly(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"leader": 3, "classic node": 1} {
		t.Run(name, func(t *testing.T) {
			const total = 600
			r := newDeferredRig(t, size)
			leader, due := r.leader(), make([]time.Time, total+1)
			send := func(i int, at time.Time) {
				due[i] = at.Truncate(time.Millisecond)
				r.send(leader, strconv.Itoa(i), "TIMER_DELIVER_MS", strconv.FormatInt(at.UnixMilli(), 10))
			}
			for i := range total { // out of order, and some always still to come
				send(i, time.Now().Add(time.Duration(1000+i*7919%3000)*time.Millisecond))
			}
			r.awaitCount(leader, total/3)
			r.replace(leader)
			leader = r.leader()
			send(total, time.Now().Add(4*time.Second)) // any repeat comes before this one
			for _, n := range r.Nodes {
				times := make([]int, total+1)
				for _, m := range r.awaitCount(n, total+1) {
					i, _ := strconv.Atoi(string(m.Body))
					if times[i]++; m.StoreTime.Before(due[i]) {
						t.Errorf("%s: message %d came %v early", n.ID, i, due[i].Sub(m.StoreTime))
					}
				}
				if i := slices.IndexFunc(times, func(n int) bool { return n != 1 }); i >= 0 {
					t.Errorf("%s: message %d came %d times", n.ID, i, times[i])
				}
			}
		})
	}
}

func TestNextLeaderIsTenMinutesBehind(t *testing.T) {
	r := newDeferredRig(t, 3, "messageDelayLevel=1s", "transactionTimeOut=500", "transactionCheckInterval=100", "transactionCheckMax=100000")
	old := r.leader()
	r.send(old, "plain before")
	r.send(old, "timer before", "TIMER_DELAY_MS", "50")
	r.awaitCount(old, 2)
	r.send(old, "timer across", "TIMER_DELAY_SEC", "300")
	for _, n := range r.Others(old) {
		n.SetClock(-10 * time.Minute)
	}
	testutil.Must(t, old.Kill())

	// Store times now stand still, ahead of the leader's clock, and so does the last timer's.
	n, began := r.leader(), time.Now()
	r.send(n, "plain after")
	r.send(n, "level after", "DELAY", "1")
	r.send(n, "timer after", "TIMER_DELAY_SEC", "1")
	if r.awaitCount(n, 4); time.Since(began) < time.Second {
		t.Errorf("a delay of a second took %v", time.Since(began))
	}
	r.awaitCount(n, 5)

	end, checks := r.begin(n, "half after"), make(chan struct{}, 1)
	producer := r.producer(n, checks)
	defer producer.Close()
	testutil.Receive(t, "a check", checks)
	r.await(func() error {
		if resp := r.call(n, end(record.Committed)); resp == nil || resp.Code == remoting.ServiceNotAvailable {
			return fmt.Errorf("the commit got %v", resp)
		}
		return nil
	})
	if all := r.awaitCount(n, 6); len(all) != 6 {
		t.Fatalf("%d messages, before the last is due", len(all))
	}
	for _, n := range r.Nodes {
		n.SetClock(10 * time.Minute)
	}
	testutil.Must(t, r.Heal())

	for _, n := range r.Nodes {
		all := r.awaitCount(n, 7)
		var bodies []string
		for i, m := range all {
			bodies = append(bodies, string(m.Body))
			byKey, keyErr := n.Client.Query(r.ctx, "Later", string(m.Body))
			byID, idErr := n.Client.Lookup(r.ctx, m.Pos)
			search := &remoting.Command{Code: remoting.SearchOffset}
			search.Add("topic", "Later")
			search.AddInt("queueId", 0)
			search.AddInt("timestamp", m.StoreTime.UnixMilli())
			first := slices.IndexFunc(all, func(o store.Message) bool { return o.StoreTime.Equal(m.StoreTime) })
			if byTime := r.call(n, search); len(byKey) != 1 || len(byID) != 1 || byTime == nil || byTime.Get("offset") != strconv.Itoa(first) {
				t.Errorf("%s: %s is found %d times by key (%v), %d by id (%v), and by time: %v", n.ID, m.Body, len(byKey), keyErr, len(byID), idErr, byTime)
			}
			if i > 0 && m.StoreTime.Before(all[i-1].StoreTime) {
				t.Errorf("%s: the store time of %s went back", n.ID, m.Body)
			}
		}
		if slices.Sort(bodies); fmt.Sprint(bodies) != "[half after level after plain after plain before timer across timer after timer before]" {
			t.Errorf("%s has %q", n.ID, bodies)
		}
	}
}

// producer joins group p at a node, and signals each check that it gets.
func (r *deferredRig) producer(n *cluster.Node, checks chan<- struct{}) *remoting.Client {
	nc, err := (&net.Dialer{}).DialContext(r.ctx, "tcp", n.Listen)
	testutil.Must(r.t, err)
	c := remoting.NewClient(nc, func(req *remoting.Command) {
		if req.Code == remoting.CheckTransaction {
			wait.Wake(checks)
		}
	})
	_, err = c.Call(r.ctx, &remoting.Command{Code: remoting.Heartbeat, Body: []byte(`{"clientID":"one","producerDataSet":[{"groupName":"p"}]}`)})
	testutil.Must(r.t, err)
	return c
}
