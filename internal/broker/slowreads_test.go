package broker

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// howeverPullsAreServed runs a test with no pull set aside, and with all that can be.
// By default that is up to how busy the machine is.
func howeverPullsAreServed(t *testing.T, test func(*testing.T, setting)) {
	t.Parallel()
	for name, slow := range map[string]time.Duration{"in turn": time.Hour, "aside": time.Nanosecond} {
		t.Run(name, func(t *testing.T) { test(t, limited(consumeLimits{slowRead: slow})) })
	}
}

func TestPullsThatWaitForTheDiskHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	const pulls = asidePerConn + 4
	disk, beforeRead := onHookedDisk(t, simdisk.Read)
	n := startClassic(t, disk)
	c := dial(t, n)
	for i := range pulls {
		c.ok(sendReq("T", fmt.Sprint(i)))
	}
	pullOne := func(offset int) *remoting.Command { return pullReq("T", offset, "maxMsgNums", 1) }
	beforeRead(func() { time.Sleep(2 * readsAveraged * defaultSlowRead) })
	c.ok(pullOne(0))

	var waiting atomic.Int32
	stalled := make(chan struct{})
	resume := sync.OnceFunc(func() { close(stalled) })
	defer resume()
	beforeRead(func() {
		waiting.Add(1)
		<-stalled
	})
	var answers []<-chan *remoting.Command
	for i := range pulls {
		answers = append(answers, c.start(pullOne(i)))
	}
	eventually(t, "the reads wait side by side", func() bool { return len(n.broker.readsAside) == asidePerConn && waiting.Load() >= asidePerConn })
	c.want(remoting.PullNotFound, pullOne(pulls))
	c.ok(sendReq("T", "meanwhile"))
	if got := len(n.broker.readsAside); got != asidePerConn {
		t.Errorf("%d reads of one connection are under way, want %d", got, asidePerConn)
	}
	resume()
	for i, answer := range answers {
		if got := messages(t, <-answer); len(got) != 1 || string(got[0].Body) != fmt.Sprint(i) {
			t.Errorf("offset %d gave %v", i, got)
		}
	}

	// A pull that is set aside passes over messages as any other does, without waiting for a match.
	mean := &n.broker.connections()[0].reads.mean
	mean.Store(int64(time.Second))
	c.want(remoting.PullRetryImmediately, longPoll("T", 0, "subscription", "none"), "nextBeginOffset", pulls+1)
	eventually(t, "quick reads return to the connection's reader", func() bool {
		c.ok(pullOne(0))
		return time.Duration(mean.Load()) < defaultSlowRead
	})
}

func TestSlowPullsAreServedThoughNoneCanBeParked(t *testing.T) {
	t.Parallel()
	n := startClassic(t, limited(consumeLimits{parked: 1}))
	c := dial(t, n)
	c.ok(sendReq("T", "body"))
	c.refused(remoting.SystemBusy, longPoll("T", 1), "too many pulls")
	n.broker.connections()[0].reads.mean.Store(int64(time.Second))
	if got := messages(t, c.ok(longPoll("T", 0))); len(got) != 1 {
		t.Errorf("got %d messages, want 1", len(got))
	}
}

func TestReaderServesThePullThatFindsTheLineFull(t *testing.T) {
	t.Parallel()
	disk, stall := onStallingDisk(t, simdisk.Read)
	n := startClassic(t, disk, limited(consumeLimits{slowRead: time.Nanosecond}))
	c := dial(t, n)
	c.ok(sendReq("T", "body"))
	c.ok(pullReq("T", 0))
	served := onlyConn(n)
	resume := stall()
	var answers []<-chan *remoting.Command
	for range asideInLine {
		answers = append(answers, c.start(pullReq("T", 0)))
	}
	c.sync() // the reader is still free
	if served.setsAside(&pull{get: store.GetRequest{Topic: "T"}}) {
		t.Errorf("a pull would be set aside behind %d others", asideInLine)
	}
	answers = append(answers, c.start(pullReq("T", 0)))
	resume()
	for _, answer := range answers {
		check(t, receive(t, answer), remoting.Success)
	}
	eventually(t, "the line is empty", func() bool { return served.reads.inLine.Load() == 0 })
}

func TestNothingIsReadForAClientThatCannotBeAnswered(t *testing.T) {
	howeverPullsAreServed(t, func(t *testing.T, served setting) {
		n := startClassic(t, served)
		c := dial(t, n)
		c.ok(sendReq("T", "body"))
		c.ok(pullReq("T", 0))
		onlyConn(n).out.Close()
		for range 10 {
			c.start(pullReq("T", 0))
		}
		c.start(sendReq("T", "still taken"))
		eventually(t, "all is handled", func() bool {
			_, end := n.store.Offsets("T", 0)
			return end == 2 && n.broker.parked.Load() == 0
		})
		if groups := n.store.Stats().Groups; len(groups) != 1 || groups[0].Messages != 1 {
			t.Errorf("read %+v, want only the first message", groups)
		}
	})
}

func TestClosingDoesNotWaitForSlowPullsThatHaveNotBegun(t *testing.T) {
	t.Parallel()
	disk, stall := onStallingDisk(t, simdisk.Read)
	n := startClassic(t, disk)
	c := dial(t, n)
	c.ok(sendReq("T", "body"))
	served := n.broker.connections()[0]
	served.reads.mean.Store(int64(time.Hour))
	resume := stall()
	var answers []<-chan *remoting.Command
	for range 3 * asidePerConn {
		answers = append(answers, c.start(pullReq("T", 0)))
	}
	c.sync()
	eventually(t, "the first reads are under way", func() bool { return len(n.broker.readsAside) == asidePerConn })
	served.socket.stopReading()
	<-served.ctx.Done()
	resume()
	codes := map[int32]int{}
	for _, answer := range answers {
		codes[(<-answer).Code]++
	}
	if codes[remoting.Success] != asidePerConn || codes[remoting.ServiceNotAvailable] != 2*asidePerConn {
		t.Errorf("the answers by code are %v", codes)
	}
}

// BenchmarkSlowPulls times a send behind eight pulls on its connection, and then those pulls. Each read of the log takes 1 ms.
func BenchmarkSlowPulls(b *testing.B) {
	for name, limits := range map[string]consumeLimits{"aside": {}, "in turn": {slowRead: time.Hour}} {
		b.Run(name, func(b *testing.B) {
			disk, beforeRead := onHookedDisk(b, simdisk.Read)
			c := dial(b, startClassic(b, limited(limits), disk))
			c.ok(sendReq("T", "body"))
			beforeRead(func() { time.Sleep(time.Millisecond) })
			var answers [asidePerConn]<-chan *remoting.Command
			var sending time.Duration
			for b.Loop() {
				for i := range answers {
					answers[i] = c.start(pullReq("T", 0, "maxMsgNums", 1))
				}
				began := time.Now()
				c.ok(sendReq("T", "body"))
				sending += time.Since(began)
				for _, answer := range answers {
					if resp := <-answer; resp.Code != remoting.Success {
						b.Fatalf("code %d: %s", resp.Code, resp.Remark)
					}
				}
			}
			b.ReportMetric(sending.Seconds()*1e3/float64(b.N), "ms/send")
		})
	}
}
