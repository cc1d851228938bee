package broker

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dlnode/internal/disk/simdisk"
	"dlnode/internal/remoting"
	"dlnode/internal/testutil"
	"dlnode/store"
)

func TestPullsThatWaitForTheDiskHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	const pulls = asidePerConn + 4
	d := testutil.Disk(t)
	n := startClassic(t, func(s *store.Options, _ *Options) { s.Dir, s.SegmentSize = d.Root(), 64<<10 })
	c := dial(t, n)
	for i := range pulls {
		c.ok(sendReq("T", fmt.Sprint(i)))
	}
	onRead := func(do func()) {
		d.SetHook(func(op simdisk.Op, path string) error {
			if op == simdisk.Read && strings.Contains(path, "commitlog/") {
				do()
			}
			return nil
		})
	}
	pullOne := func(offset int) *remoting.Command { return pullReq("T", offset, "maxMsgNums", 1) }
	onRead(func() { time.Sleep(2 * readsAveraged * slowRead) })
	c.ok(pullOne(0))

	var waiting atomic.Int32
	stalled := make(chan struct{})
	resume := sync.OnceFunc(func() { close(stalled) })
	defer resume()
	onRead(func() {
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
		return time.Duration(mean.Load()) < slowRead
	})
}
