package interop_test

import (
	"bytes"
	"crypto/sha256"
	bin "encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/ports"
	"dlnode/internal/server/remoting"
	"dlnode/test/java"
)

func TestStorePassesBetweenJavaAndDlnode(t *testing.T) {
	eachPeerVersion(t, func(p peerTest) {
		// Each owner makes one more level short. The Java broker never saves its delay progress before it is killed.
		const one, two, three = "messageDelayLevel=1s 1h 1h", "messageDelayLevel=1s 1s 1h", "messageDelayLevel=1s 1s 1s"
		n := p.node(two)
		j := startBroker(p, java.Options{
			Version: p.version, NameServer: p.noNameServer(), Store: n.Store,
			Set: slices.Concat(peerFiles, []string{one, "flushDelayOffsetInterval=3600000", "flushConsumerOffsetInterval=200"}),
		})
		jc := p.connect(j.Addr)
		for i, name := range []string{"PeerQuiet", "PeerOrders", "PeerAgain", "PeerGone", "PeerDelayed", "PeerProbe"} {
			p.topic(jc, name, int32(i+1))
		}
		p.group(jc, "PeerGroup", 5)
		p.send(jc, "PeerQuiet", "quiet", 103)
		p.send(jc, "PeerOrders", "java", 400)
		p.send(jc, "PeerAgain", "old", 3)
		p.send(jc, "PeerGone", "gone", 2)
		p.awaitEnd(jc, "PeerGone", 2)
		p.must(jc.DeleteTopic(p.ctx, "PeerAgain"))
		p.topic(jc, "PeerAgain", 2)
		p.send(jc, "PeerAgain", "new", 2, "note", "ends in\x00")
		p.must(jc.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 333))
		p.await(func() error {
			saved, err := os.ReadFile(filepath.Join(n.Store, "config", "consumerOffset.json"))
			if !bytes.Contains(saved, []byte("333")) {
				return fmt.Errorf("the offset is not saved: %s, %w", saved, err)
			}
			return nil
		})
		p.send(jc, "PeerDelayed", "b", 2, "DELAY", "2")
		p.send(jc, "PeerDelayed", "a", 2, "DELAY", "1")
		p.awaitEnd(jc, "PeerDelayed", 2)
		want := p.view(jc, "PeerOrders")
		j.Kill()
		p.must(os.Remove(filepath.Join(n.Store, "commitlog", disk.PosName(0)))) // as expiry does
		delete(want.Messages, "PeerQuiet")
		want.Messages["PeerOrders"] = slices.DeleteFunc(want.Messages["PeerOrders"], func(line string) bool {
			var offset, pos int64
			_, err := fmt.Sscanf(line, "%d at %d", &offset, &pos)
			return err == nil && pos < peerSegment
		})

		p.Log("dlnode takes over from a killed broker")
		p.start(n)
		p.expectDelivered(n.Client, "PeerDelayed", []string{"1", "2"}, "a0", "a1", "b0", "b1")
		got := p.view(n.Client)
		for _, topic := range []string{"PeerDelayed", "PeerProbe"} {
			want.Ends[topic], want.Messages[topic] = got.Ends[topic], got.Messages[topic]
		}
		p.awaitView(n.Client, want, "PeerOrders")
		p.expectKey(n.Listen, "java399")
		p.send(n.Client, "PeerOrders", "dlnode", 300)
		p.topic(n.Client, "PeerNew", 7)
		p.send(n.Client, "PeerNew", "new", 1)
		p.group(n.Client, "PeerSecond", 9)
		p.must(n.Client.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 555))
		p.send(n.Client, "PeerDelayed", "c", 2, "DELAY", "3")
		want = p.view(n.Client, "PeerOrders")
		p.must(n.Stop())
		p.verify(n)

		p.Log("the Java broker takes over")
		j.Set = slices.Concat(peerFiles, []string{three})
		p.must(j.Start(p.ctx))
		p.expectDelivered(jc, "PeerDelayed", []string{"1", "2", "3"}, "a0", "a1", "b0", "b1", "c0", "c1")
		got = p.view(jc)
		for _, topic := range []string{"PeerDelayed", "PeerProbe"} {
			want.Ends[topic], want.Messages[topic] = got.Ends[topic], got.Messages[topic]
		}
		p.awaitView(jc, want, "PeerOrders")
		p.expectKey(j.Addr, "dlnode299")
		p.must(jc.DeleteTopic(p.ctx, "PeerGone"))
		p.must(jc.DeleteGroup(p.ctx, "PeerSecond"))
		p.must(jc.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 444))
		if p.version == java.V5 {
			p.send(jc, "PeerNew", "timer", 1, "TIMER_DELAY_SEC", "1")
			p.awaitEnd(jc, "PeerNew", 2)
			p.awaitTimersPast(n.Store, time.Now())
		}
		p.send(jc, "PeerOrders", "again", 300)
		p.send(jc, "PeerQuiet", "awake", 1)
		p.awaitEnd(jc, "PeerQuiet", 104)
		p.send(jc, "PeerProbe", "later", 1, "DELAY", "1")
		p.awaitEnd(jc, "PeerProbe", 6)
		want = p.view(jc, "PeerOrders")
		p.must(j.Stop(p.ctx))

		p.Log("dlnode takes over from a stopped broker, and is killed")
		n.Set = slices.Concat(peerFiles, []string{three})
		p.start(n)
		p.awaitView(n.Client, want, "PeerOrders")
		p.must(n.Kill())
		p.start(n)
		p.awaitView(n.Client, want, "PeerOrders")
		p.expectDelivered(n.Client, "PeerDelayed", []string{"1", "2", "3"}, "a0", "a1", "b0", "b1", "c0", "c1")
		p.topic(n.Client, "PeerGone", 1)
		p.awaitEnd(n.Client, "PeerGone", 0)
		p.must(n.Stop())
		p.verify(n)
	})
}

// awaitTimersPast waits until the Java broker has saved that its timers have fired up to a time.
func (p peerTest) awaitTimersPast(dir string, at time.Time) {
	p.Helper()
	p.await(func() error {
		saved, err := os.ReadFile(filepath.Join(dir, "config", "timercheck"))
		if err == nil && (len(saved) < 8 || int64(bin.BigEndian.Uint64(saved)) <= at.UnixMilli()) {
			err = fmt.Errorf("timercheck begins with %.8x", saved)
		}
		return err
	})
}

// noNameServer is an address of the test's own where nothing listens, which spares a JVM.
func (p peerTest) noNameServer() string {
	reserved := new(ports.Set)
	addr, err := reserved.Reserve()
	p.must(err)
	p.Cleanup(func() { p.must(reserved.Close()) })
	return addr
}

func (p peerTest) expectKey(addr, key string) {
	p.Helper()
	c, err := remoting.Dial(p.ctx, addr)
	p.must(err)
	defer c.Close()
	req := remoting.Command{Code: remoting.QueryMessage}
	req.Add("topic", "PeerOrders")
	req.Add("key", key)
	req.AddInt("maxNum", 32)
	req.AddInt("beginTimestamp", 0)
	req.AddInt("endTimestamp", math.MaxInt64)
	resp, err := c.Call(p.ctx, &req)
	if p.must(err); !bytes.Contains(resp.Body, []byte(key+" ")) {
		p.Fatalf("key %s finds nothing: code %d, %s", key, resp.Code, resp.Remark)
	}
}

func TestStoreWithAPendingJavaTimerIsRefusedUnchanged(t *testing.T) {
	t.Parallel()
	p := peerTest{t, t.Context(), java.V5}
	j := startBroker(p, java.Options{Version: p.version, NameServer: p.noNameServer(), Set: peerFiles})
	jc := p.connect(j.Addr)
	p.topic(jc, "PeerOrders", 1)
	p.send(jc, "PeerOrders", "timer", 2, "TIMER_DELAY_SEC", "3600")
	p.must(j.Stop(p.ctx))
	sums := func() map[string][32]byte {
		all := map[string][32]byte{}
		p.must(filepath.WalkDir(j.Store, func(path string, e fs.DirEntry, err error) error {
			var data []byte
			if err == nil && !e.IsDir() {
				data, err = os.ReadFile(path)
			}
			all[path] = sha256.Sum256(data)
			return err
		}))
		return all
	}
	before := sums()
	args := []string{"--store", j.Store, "--listen", "127.0.0.1:0", "--stop-on-eof"}
	for _, setting := range peerFiles {
		args = append(args, "--set", setting)
	}
	out, err := exec.CommandContext(p.ctx, binary, args...).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "2 timer messages wait") || !maps.Equal(before, sums()) {
		t.Errorf("the store has changed, or dlnode says: %v: %s", err, out)
	}
}
