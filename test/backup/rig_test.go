// Package backup_test backs up and restores real nodes.
package backup_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/backup"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/cluster"
)

const (
	topic    = "Orders"
	patience = 3 * time.Minute
	segment  = 128 << 10
)

var binary string

func TestMain(m *testing.M) { os.Exit(cluster.Main(m.Run, &binary, cluster.WithFaults)) }

// shape is a group of that size or, if it is classic, a master and its slaves.
type shape struct {
	size    int
	classic bool
}

var group, pair, single = shape{3, false}, shape{2, true}, shape{1, true}

func inBothModes(t *testing.T, test func(*testing.T, shape)) {
	t.Parallel()
	for name, s := range map[string]shape{"group": group, "pair": pair} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

type rig struct {
	*cluster.Cluster
	t   testing.TB
	ctx context.Context
}

// plan starts nothing. Segments are deleted only by expire.
func plan(t testing.TB, s shape, settings ...string) *rig {
	o := cluster.Options{Binary: binary, Dir: t.TempDir(), Size: s.size, Set: append([]string{
		fmt.Sprint("mappedFileSizeCommitLog=", segment), "maxMessageSize=32768", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000",
		"cleanResourceInterval=86400000", "deleteCommitLogFilesInterval=0", "transactionTimeOut=259200000",
	}, settings...)}
	if s.classic && s.size > 1 {
		o.Master = "SYNC_MASTER"
	}
	c, err := cluster.New(o)
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, c.Close()) })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	if s.size == 1 && !s.classic {
		c.Nodes[0].Peers = "n0-" + c.Nodes[0].HAAddr
	}
	return &rig{c, t, ctx}
}

func start(t testing.TB, s shape, settings ...string) *rig {
	r := plan(t, s, settings...)
	r.must(r.Heal())
	r.await(func() error { return r.leader().Client.CreateTopic(r.ctx, topic, 1) })
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	testutil.Must(r.t, err)
}

func (r *rig) await(ready func() error) {
	r.t.Helper()
	r.must(r.Await(r.ctx, ready))
}

func (r *rig) leader() *cluster.Node {
	r.t.Helper()
	n, err := r.Leader(r.ctx)
	r.must(err)
	return n
}

func (r *rig) settle() int64 {
	r.t.Helper()
	end, err := r.Settle(r.ctx)
	r.must(err)
	return end
}

// follower returns one that has all of the log.
func (r *rig) follower() *cluster.Node {
	r.settle()
	return r.Others(r.leader())[0]
}

func (r *rig) status(n *cluster.Node) (s client.Status) {
	r.await(func() (err error) {
		s, err = n.Client.Status(r.ctx)
		return err
	})
	return s
}

// send tries until it is acknowledged, so an election may leave two copies.
func (r *rig) send(messages ...store.Message) (receipt client.Receipt) {
	r.t.Helper()
	r.await(func() (err error) {
		receipt, err = r.leader().Client.Send(r.ctx, messages...)
		return err
	})
	return receipt
}

func keyed(key string, pairs ...string) store.Message {
	m := store.Message{Topic: topic, Body: fmt.Appendf(nil, "%-1000s", key), Properties: store.Properties("").With("KEYS", key)}
	for pair := range slices.Chunk(pairs, 2) {
		m.Properties = m.Properties.With(pair[0], pair[1])
	}
	return m
}

// fill sends about that many bytes, with keys that start with the prefix.
func (r *rig) fill(prefix string, bytes int) {
	r.t.Helper()
	for i := 0; i < bytes/1000; {
		var batch []store.Message
		for ; len(batch) < 20; i++ {
			batch = append(batch, keyed(fmt.Sprint(prefix, i)))
		}
		r.send(batch...)
	}
}

// messages describes each that the node has, in order.
func (r *rig) messages(n *cluster.Node) (all []string) {
	r.t.Helper()
	r.await(func() error {
		all = nil
		return n.Client.Consume(r.ctx, client.Consumer{Topic: topic, FromFirst: true, Patience: patience}, func(m *store.Message) error {
			all = append(all, fmt.Sprintln(m.QueueOffset, m.ID(), m.StoreTime.UnixMilli(), m.Properties.Get("KEYS"), strings.TrimSpace(string(m.Body))))
			return nil
		})
	})
	return all
}

func (r *rig) expectMessages(want []string) {
	r.t.Helper()
	r.settle()
	for _, n := range r.Nodes {
		if got := r.messages(n); len(want) == 0 || !slices.Equal(got, want) {
			r.t.Fatalf("%s has %d messages, which are not the %d expected", n.ID, len(got), len(want))
		}
	}
}

func (r *rig) call(n *cluster.Node, req *remoting.Command) error {
	c, err := remoting.Dial(r.ctx, n.Listen)
	if err != nil {
		return err
	}
	defer c.Close()
	resp, err := c.Call(r.ctx, req)
	if err == nil && resp.Code != remoting.Success {
		err = &client.Error{Code: resp.Code, Remark: resp.Remark}
	}
	return err
}

// expire has the node's retention delete the log up to past pos. It needs fileReservedTime=0.
func (r *rig) expire(n *cluster.Node, pos int64) {
	r.t.Helper()
	r.await(func() error {
		err := r.call(n, &remoting.Command{Code: remoting.DeleteExpiredLog})
		if start := r.status(n).MinOffset; err == nil && start <= pos {
			err = fmt.Errorf("%s's log starts at %d", n.ID, start)
		}
		return err
	})
}

func (r *rig) run(args ...string) ([]byte, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(r.ctx, binary, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &stderr)
	}
	return out, err
}

func (r *rig) mustRun(args ...string) []byte {
	r.t.Helper()
	out, err := r.run(args...)
	r.must(err)
	return out
}

func (r *rig) wantFailure(text string, args ...string) {
	r.t.Helper()
	if _, err := r.run(args...); err == nil || !strings.HasPrefix(err.Error(), "exit status 1") || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("%q: got %v, want exit status 1 and %q", args, err, text)
	}
}

func backupArgs(addr, dir string) []string {
	return []string{"backup", "--server", addr, "--to", dir, "--timeout", patience.String(), "--json"}
}

func (r *rig) backUp(n *cluster.Node, dir string) (result backup.Result) {
	r.t.Helper()
	r.must(json.Unmarshal(r.mustRun(backupArgs(n.Listen, dir)...), &result))
	return result
}

// wantRefusal also requires that the backup is left as it was.
func (r *rig) wantRefusal(text string, n *cluster.Node, dir string) {
	r.t.Helper()
	before := testutil.Tree(r.t, dir)
	r.wantFailure(text, backupArgs(n.Listen, dir)...)
	if !maps.Equal(before, testutil.Tree(r.t, dir)) {
		r.t.Fatal("a refused run has changed the backup")
	}
}

// backUpDuring calls meanwhile when the first bytes of the log have been read.
func (r *rig) backUpDuring(n *cluster.Node, dir string, meanwhile func()) (backup.Result, error) {
	node := client.New(n.Listen)
	defer node.Close()
	return backup.Take(r.ctx, backup.Options{Node: node, Dir: dir, Timeout: patience, Progress: func(_, _ int64) {
		if meanwhile != nil {
			meanwhile()
			meanwhile = nil
		}
	}})
}

func settingsOf(n *cluster.Node) []string {
	args := []string{"--id", n.ID, "--store", n.Store}
	if n.Peers != "" {
		args = append(args, "--peers", n.Peers)
	}
	for _, setting := range n.Set {
		args = append(args, "--set", setting)
	}
	return args
}

func restoreArgs(dir string, n *cluster.Node) []string {
	return append([]string{"restore", "--from", dir}, settingsOf(n)...)
}

// restore gives the first node the backup, and starts them all.
func (r *rig) restore(dir string, flags ...string) *rig {
	r.t.Helper()
	r.mustRun(append(restoreArgs(dir, r.Nodes[0]), flags...)...)
	r.mustRun("verify", "--store", r.Nodes[0].Store)
	r.must(r.Heal())
	r.settle()
	return r
}

func newDir(t testing.TB) string { return filepath.Join(t.TempDir(), "backup") }

func (r *rig) log(n *cluster.Node) string {
	log, err := os.ReadFile(n.Store + ".log")
	r.must(err)
	return string(log)
}
