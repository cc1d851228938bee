package clientport

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/schema"
	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const slowSegment = 128 << 10

// slowNode is a node that takes writes, and whose commits a test can hold up.
type slowNode struct {
	*node
	// disks are those that a commit waits for: a classic node's own, or a leader's followers'.
	disks []*simdisk.Disk
	slow  []*node // whose they are
}

func startSlow(t *testing.T, raft bool) (n slowNode) {
	disks := map[string]*simdisk.Disk{}
	set := func(s *store.Options, _ *options) {
		d := testutil.Disk(t)
		s.Dir, s.SegmentSize, s.Flush, s.SyncFlushTimeout = d.Root()+"/s", slowSegment, store.SyncFlush, patience
		disks[s.Dir] = d
	}
	if raft {
		n.node, n.slow = startGroup(t, set).roles()
	} else {
		n.node = startClassic(t, set)
		n.slow = []*node{n.node}
	}
	for _, member := range n.slow {
		n.disks = append(n.disks, disks[member.storeOpts.Dir])
	}
	return n
}

func eachSlow(t *testing.T, test func(*testing.T, slowNode)) {
	t.Parallel()
	for name, raft := range map[string]bool{"classic": false, "raft": true} {
		t.Run(name, func(t *testing.T) { test(t, startSlow(t, raft)) })
	}
}

// stall lets writes reach the log, but not take effect.
func (n slowNode) stall() (release func()) {
	gate := make(chan struct{})
	for _, d := range n.disks {
		d.SetHook(func(op simdisk.Op, path string) error {
			if op == simdisk.Sync && (strings.Contains(path, "/commitlog/") || strings.Contains(path, "/data/")) {
				<-gate
			}
			return nil
		})
	}
	release = sync.OnceFunc(func() { close(gate) })
	n.t.Cleanup(release)
	return release
}

// logged calls start, and waits until a stalled node's log has grown.
func (n slowNode) logged(start func()) {
	before := n.store.DispatchLag()
	start()
	testutil.Eventually(n.t, "the write is in the log", func() bool { return n.store.DispatchLag() > before })
}

// abandon leaves changes in a stalled node's log, as a request that timed out does.
func (n slowNode) abandon(changes ...store.MetaChange) {
	ctx, cancel := context.WithCancel(context.Background())
	outcome := make(chan error, 1)
	n.logged(func() { go func() { outcome <- n.store.UpdateMeta(ctx, changes...) }() })
	cancel()
	if err := receive(n.t, outcome); !errors.Is(err, store.ErrUnknownOutcome) {
		n.t.Fatalf("a stalled write ended with %v", err)
	}
}

// awaitCatchUp waits until a request that changes topics is waiting for the stalled log.
func (n slowNode) awaitCatchUp() {
	stacks := make([]byte, 16<<20)
	testutil.Eventually(n.t, "a request waits for the log", func() bool {
		return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("catalog.CatchUp("))
	})
}

var markDeleted = store.MetaChange{Table: deletedTable, Key: "T", Value: "{}"}

func TestCreationSeesADeletionThatIsOnlyLogged(t *testing.T) {
	eachSlow(t, func(t *testing.T, n slowNode) {
		c := dial(t, n.node)
		c.ok(sendReq("T", "old"))
		release := n.stall()
		n.abandon(store.MetaChange{Table: topicsTable, Key: "T", Delete: true}, markDeleted)
		created := c.start(topicReq("T", 1))
		n.awaitCatchUp()
		release()
		check(t, receive(t, created), remoting.Success)

		c.ok(sendReq("T", "new"), "queueOffset", 0)
		c.ok(topicReq("T", 2))
		wantBodies(t, c.call(pullReq("T", 0)), "new")
	})
}

func TestUpdateSparesALiveTopicThatIsMarkedAsDeleted(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	c := dial(t, n)
	c.ok(sendReq("T", "kept"))
	c.ok(offsetReq(setOffset, "T", "commitOffset", 1))
	testutil.Must(t, n.store.UpdateMeta(t.Context(), markDeleted))
	c.ok(topicReq("T", 2))
	wantBodies(t, c.call(pullReq("T", 0)), "kept")
	c.ok(offsetReq(getOffset, "T"), "offset", 1)
	if _, marked := n.store.Meta(deletedTable, "T"); marked {
		t.Error("the topic is still marked as deleted")
	}
}

func TestCleaningSparesATopicWhoseCreationIsOnlyLogged(t *testing.T) {
	eachSlow(t, func(t *testing.T, n slowNode) {
		c := dial(t, n.node)
		must(n.store.Put(t.Context(), &store.Message{Topic: "T", Body: []byte("kept")}))(t)
		testutil.Must(t, n.store.UpdateMeta(t.Context(), n.offsets().ResetChange(firstQueue, 1, false)))
		release := n.stall()
		n.abandon(store.MetaChange{Table: topicsTable, Key: "T", Value: string(toJSON(schema.Topic{ReadQueues: 1, WriteQueues: 1, Perm: schema.PermRead}))})
		cleaned := c.start(request(remoting.CleanUnusedTopics))
		n.awaitCatchUp()
		release()
		check(t, receive(t, cleaned), remoting.Success, "count", 0)
		wantBodies(t, c.call(pullReq("T", 0)), "kept")
		c.ok(offsetReq(getOffset, "T"), "offset", 1)
	})
}

func TestCleaningDropsOnlyTheQueuesWhoseOffsetsItReset(t *testing.T) {
	t.Parallel()
	n := startSlow(t, true) // a leader can delete segments while its followers stall
	c := dial(t, n.node)
	var ends []int64
	for _, name := range []string{"Early", "Late"} {
		c.ok(sendReq(name, "x"))
		c.ok(offsetReq(setOffset, name, "commitOffset", 1))
		ends = append(ends, n.store.Status().MaxPos+slowSegment)
		for range 10 {
			c.ok(sendReq("Busy", strings.Repeat("x", slowSegment/4)))
		}
	}
	empty := func(name string, pos int64) {
		testutil.Must(t, n.store.Trim(pos))
		if low, high := n.store.Offsets(name, 0); low != 1 || high != 1 {
			t.Fatalf("%s has offsets %d to %d, want it empty", name, low, high)
		}
	}
	empty("Early", ends[0])
	c.ok(request(remoting.CleanExpiredQueues), "count", 0) // the followers still have its message
	for _, follower := range n.slow {
		follower.await("Busy", 20)
		testutil.Must(t, follower.store.Trim(ends[1]))
	}
	testutil.Eventually(t, "the leader knows", func() bool { return c.ok(offsetReq(remoting.GetMinOffset, "Early")).Get("offset") == "1" })
	release := n.stall()
	var cleaned <-chan *remoting.Command
	n.logged(func() { cleaned = c.start(request(remoting.CleanExpiredQueues)) })
	empty("Late", ends[1])
	release()
	check(t, receive(t, cleaned), remoting.Success)
	for name, want := range map[string]int{"Early": 0, "Late": 1} {
		c.ok(offsetReq(getOffset, name), "offset", want)
		c.ok(sendReq(name, "x"), "queueOffset", want)
	}
}
