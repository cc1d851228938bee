package failures_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/fault/control"
	"dlnode/internal/base/testutil"
	"dlnode/internal/node/config"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/cluster"
	"dlnode/test/faults"
)

var recoveryMB = flag.Int("recovery-mb", 16, "the smaller store, in MB, of the two whose recoveries are compared; the larger has ten times as much")

// runAgainst returns what a command printed, and whether it succeeded.
func runAgainst(ctx context.Context, n *cluster.Node, args ...string) (string, bool) {
	out, err := exec.CommandContext(ctx, binary, append(args, "--server", n.Listen, "--timeout", "30s")...).CombinedOutput()
	return string(out), err == nil
}

// findInLog returns the file of a member's log that holds a text, and where.
func (r *replicaRig) findInLog(n *cluster.Node, text string) (path string, off int64) {
	r.t.Helper()
	paths, err := filepath.Glob(filepath.Join(n.Store, "dledger-"+n.ID, "data", "0*"))
	r.must(err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if r.must(err); bytes.Contains(data, []byte(text)) {
			return path, int64(bytes.Index(data, []byte(text)))
		}
	}
	r.t.Fatalf("%s does not hold %q", n.ID, text)
	return "", 0
}

func (r *replicaRig) awaitIdentical(n *cluster.Node) {
	r.t.Helper()
	r.await(func() error {
		if out, ok := runAgainst(r.ctx, n, "verify"); !ok || !strings.Contains(out, "identical: replicas=3") {
			return fmt.Errorf("verify: %s", out)
		}
		return nil
	})
}

func TestDamagedNodeIsRepairedAndMadeLeader(t *testing.T) {
	r := newReplicaRig(t, "mappedFileSizeCommitLog=65536", "maxMessageSize=20000", "scrubInterval=200").start()
	for range 12 {
		r.await(func() error { return r.try(r.leader().Client, 10000) })
	}
	n, body := r.Nodes[0], r.check()[10]
	record := func(fromBody int64) func() (string, int64) {
		return func() (string, int64) {
			path, off := r.findInLog(n, body+"    ")
			return path, off + fromBody
		}
	}
	file := func(name string) func() (string, int64) {
		return func() (string, int64) { return filepath.Join(n.Store, name), 2 }
	}
	for i, target := range []struct {
		name string
		find func() (string, int64)
	}{
		{"snapshot", file("state/" + disk.PosName(65536) + ".base")},
		{"body", record(50)},
		{"topic", record(10000 + int64(len(body)) + 2)},
		{"length", record(-2)},
		{"vote file", file("dledger-n0/vote")},
	} {
		r.check()
		// A stop leaves the damage below the checkpoint, and a kill may leave it above.
		r.must([]func() error{n.Stop, n.Kill}[i%2]())
		path, off := target.find()
		sound, err := os.ReadFile(path)
		r.must(errors.Join(err, faults.FlipBit.Apply(path, off), n.Start()))
		r.await(func() error {
			if err := n.Client.TransferLeader(r.ctx, n.ID); err != nil {
				return err
			}
			return r.try(n.Client, 100)
		})
		r.await(func() error {
			now, err := os.ReadFile(path)
			if _, sealed := disk.Unseal(now); err == nil && !sealed && now[off] != sound[off] {
				return fmt.Errorf("the %s is still damaged", target.name)
			}
			return err
		})
	}
	r.check()
	r.awaitIdentical(n)
}

func TestMessageWithNoSoundCopyIsNamedAndTheRestServed(t *testing.T) {
	r := newReplicaRig(t).start()
	r.send(r.leader(), 9)
	bodies := r.check()
	r.awaitIdentical(r.Nodes[1])
	for _, n := range r.Nodes {
		r.must(n.Stop())
	}
	for _, n := range r.Nodes {
		path, off := r.findInLog(n, bodies[4]+"    ")
		r.must(faults.FlipBit.Apply(path, off+50))
	}
	r.must(r.Heal())
	const named = "there is no sound copy: " + replicaTopic + "/0 offset 4"
	for _, n := range r.Nodes {
		s := r.awaitStatus(n, "a report of damage", func(s client.Status) bool { return len(s.Damage) == 1 && s.Damage[0].Everywhere })
		if got := fmt.Sprint(s.Damage[0].Messages); got != "[{"+replicaTopic+" 0 4 5}]" {
			t.Errorf("%s names %s", n.ID, got)
		}
		if out, _ := runAgainst(r.ctx, n, "status"); !strings.Contains(out, named) || !strings.Contains(r.log(n), replicaTopic+"/0 offset 4") {
			t.Errorf("the status of %s, or its log, does not name it: %s", n.ID, out)
		}
		r.await(func() error {
			before, next, err := n.Client.Pull(r.ctx, replicaTopic, 0, 0, 0)
			after, _, afterErr := n.Client.Pull(r.ctx, replicaTopic, 0, 5, 0)
			if len(before) != 4 || next != 4 || len(after) != len(bodies)-5 {
				return errors.Join(fmt.Errorf("%s serves %d before it and %d after", n.ID, len(before), len(after)), err, afterErr)
			}
			return nil
		})
		if _, _, err := n.Client.Pull(r.ctx, replicaTopic, 0, 4, 0); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s: pulling it: %v", n.ID, err)
		}
	}
	if out, ok := runAgainst(r.ctx, r.Nodes[0], "verify"); ok || strings.Count(out, named) != 3 {
		t.Errorf("verify: %s", out)
	}
	r.send(r.leader(), 3)

	// Running nodes take the first sound copy that turns up.
	path, off := r.findInLog(r.Nodes[2], bodies[4]+"    ")
	r.must(faults.FlipBit.Apply(path, off+50))
	for _, n := range r.Nodes[:2] {
		r.awaitStatus(n, "a repair", func(s client.Status) bool { return s.Damage == nil && s.Repairs.Frames == 1 })
	}
	r.check()
	r.awaitIdentical(r.Nodes[0])
	r.must(r.Nodes[1].Kill())
	if out, ok := runAgainst(r.ctx, r.Nodes[0], "verify"); ok || !strings.Contains(out, "n1: ") {
		t.Errorf("verify without a member: %s", out)
	}
}

func TestKeyedMessageIsFoundAfterAllAreKilled(t *testing.T) {
	r := newReplicaRig(t).start()
	const key, uniqueID = "order-7", "7F00000100002A9F0000000000000001"
	var receipt client.Receipt
	r.await(func() (err error) {
		m := store.Message{Topic: replicaTopic, Body: []byte("keyed"), Properties: store.Properties("").With("KEYS", key).With("UNIQ_KEY", uniqueID)}
		receipt, err = r.leader().Client.Send(r.ctx, m)
		return err
	})
	r.must(errors.Join(cluster.Kill(r.Nodes...), r.Heal()))
	_, pos, err := store.ParseID(receipt.IDs[0])
	r.must(err)
	for _, n := range r.Nodes {
		for how, find := range map[string]func() ([]store.Message, error){
			"key":       func() ([]store.Message, error) { return n.Client.Query(r.ctx, replicaTopic, key) },
			"unique id": func() ([]store.Message, error) { return n.Client.Query(r.ctx, replicaTopic, uniqueID) },
			"offset id": func() ([]store.Message, error) { return n.Client.Lookup(r.ctx, pos) },
		} {
			r.await(func() error {
				found, err := find()
				if err == nil && (len(found) == 0 || string(found[len(found)-1].Body) != "keyed") {
					err = fmt.Errorf("%s finds %d messages by its %s", n.ID, len(found), how)
				}
				return err
			})
		}
	}
}

func TestGroupGoesOnWhenItsLeadersSyncFails(t *testing.T) {
	r := newReplicaRig(t).start()
	failing := r.leader()
	r.send(failing, 5)
	failing.SetDisk(control.SyncsFail)
	_ = r.try(failing.Client, 100) // if it is acknowledged, the others have it
	r.must(failing.AwaitExit(r.ctx))
	r.send(r.leader(), 5)
	failing.SetDisk(control.Sound)
	r.must(failing.Start())
	r.check()
}

func startClassic(t *testing.T, o cluster.Options) (*cluster.Cluster, context.Context) {
	t.Parallel()
	o.Binary, o.Dir = binary, t.TempDir()
	c, err := cluster.New(o)
	testutil.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute+time.Duration(*recoveryMB)*time.Second)
	t.Cleanup(func() {
		cancel()
		testutil.Must(t, c.Close())
	})
	return c, ctx
}

func sendClassic(ctx context.Context, t *testing.T, c *cluster.Cluster, n *cluster.Node, body string) {
	t.Helper()
	testutil.Must(t, c.Await(ctx, func() error {
		_, err := n.Client.Send(ctx, store.Message{Topic: replicaTopic, Body: []byte(body)})
		return err
	}))
}

func TestVerifyFindsWhereAPairHasParted(t *testing.T) {
	c, ctx := startClassic(t, cluster.Options{Size: 2, Master: "SYNC_MASTER", Set: []string{"mappedFileSizeCommitLog=1048576", "maxHashSlotNum=1000", "maxIndexNum=10000"}})
	master, slave := c.Nodes[0], c.Nodes[1]
	testutil.Must(t, c.Heal())
	sendClassic(ctx, t, c, master, "both")
	shared, err := c.Settle(ctx)
	testutil.Must(t, err)
	if out, ok := runAgainst(ctx, master, "verify"); !ok || !strings.Contains(out, "identical: replicas=2") {
		t.Errorf("while they agree: %s", out)
	}
	testutil.Must(t, slave.Stop())
	slave.SetRole("ASYNC_MASTER", "")
	testutil.Must(t, slave.Start())
	sendClassic(ctx, t, c, slave, "only here")
	sendClassic(ctx, t, c, master, "only there, and longer")
	testutil.Must(t, slave.Stop())
	slave.SetRole("SLAVE", master.HAAddr)
	testutil.Must(t, slave.Start())
	testutil.Must(t, c.Await(ctx, func() error {
		out, ok := runAgainst(ctx, slave, "verify")
		_, rest, _ := strings.Cut(out, "the logs differ from pos ")
		var pos int64
		if _, err := fmt.Sscan(rest, &pos); err != nil || ok || pos < shared || pos > shared+91 || !strings.Contains(rest, "n0 against n1") {
			return fmt.Errorf("they parted at %d, and verify says: %s", shared, out)
		}
		return nil
	}))
}

// Time would show the same, but only on a quiet machine: the benchmarks have that.
func TestRecoveryReadsNoMoreOfALargerStore(t *testing.T) {
	settings := []string{"mappedFileSizeCommitLog=8388608", "maxHashSlotNum=1000", "maxIndexNum=10000", "scrubEnable=false", "flushIntervalConsumeQueue=3600000"}
	c, ctx := startClassic(t, cluster.Options{Size: 1, Set: settings})
	n := c.Nodes[0]
	cfg, err := config.Load(n.Flags)
	testutil.Must(t, err)
	cfg.Store.BusyTimeout = time.Minute
	readAfterKill := func(moreMB int) (bytesRead int64) {
		s, err := store.Open(cfg.Store)
		testutil.Must(t, err)
		for range moreMB * 100 {
			_, err := s.Put(ctx, &store.Message{Topic: replicaTopic, Body: make([]byte, 10000)})
			testutil.Must(t, err)
		}
		testutil.Must(t, errors.Join(s.Close(), n.Start()))
		for range 20 {
			sendClassic(ctx, t, c, n, strings.Repeat("x", 50000))
		}
		testutil.Must(t, errors.Join(n.Kill(), n.Start()))
		sendClassic(ctx, t, c, n, "ready")
		counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", n.Pid()))
		faults.Need(t, err)
		_, err = fmt.Sscanf(string(counts), "rchar: %d", &bytesRead)
		testutil.Must(t, errors.Join(err, n.Stop()))
		return bytesRead
	}
	small, large := readAfterKill(*recoveryMB), readAfterKill(9**recoveryMB)
	if small < 1e6 || large > small*3/2 {
		t.Errorf("with 1 MB past the checkpoint it read %d bytes of a store of %d MB, and %d of one ten times as large", small, *recoveryMB, large)
	}
}
