package backup_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/testutil"
	"dlnode/store"
	"dlnode/test/cluster"
)

func TestBackupIsOfOnePositionThroughWritesAndAnElection(t *testing.T) {
	t.Parallel()
	old, dir := start(t, group), newDir(t)
	old.fill("before", 3*segment)
	source := old.follower()
	want := old.messages(source)
	_, err := old.backUpDuring(source, dir, func() {
		old.fill("during", segment)
		if leader := old.leader(); leader != source {
			old.must(leader.Kill())
		}
		old.fill("elected", segment)
	})
	old.must(err)
	plan(t, shape{size: 1}).restore(dir).expectMessages(want)
}

func TestRetentionUnderAndAfterABackup(t *testing.T) {
	inBothModes(t, func(t *testing.T, s shape) {
		old, dir := start(t, s, "fileReservedTime=0"), newDir(t)
		old.fill("first", 4*segment)
		source := old.follower()
		full, err := old.backUpDuring(source, dir, func() { old.expire(source, 2*segment) })
		if old.must(err); full.MinOffset <= 2*segment {
			t.Fatalf("the backup did not start again at the node's new start: %+v", full)
		}

		old.fill("second", 4*segment)
		old.settle()
		before := testutil.Tree(t, dir)
		_, err = old.backUpDuring(source, dir, func() { old.expire(source, full.MaxOffset+2*segment) })
		if err == nil || !strings.Contains(err.Error(), "retention has overtaken") || len(testutil.Tree(t, dir)) != len(before) {
			t.Fatalf("an incremental run that was overtaken: %v", err)
		}
		old.wantRefusal("retention has overtaken", source, dir)

		// Another node has deleted nothing.
		other := old.Others(source)[0]
		old.backUp(other, dir)
		all := old.messages(other)
		r := plan(t, shape{1, s.classic}).restore(dir)
		if got := r.messages(r.Nodes[0]); len(got) < 4*segment/1000 || len(got) >= len(all) || !slices.Equal(got, all[len(all)-len(got):]) {
			t.Fatalf("%d messages were restored, which are not the last of the %d", len(got), len(all))
		}
	})
}

func TestUncommittedTailIsLeftOutAndARecoveredHistoryRefused(t *testing.T) {
	t.Parallel()
	r, early, dir := start(t, group), newDir(t), newDir(t)
	r.fill("shared", segment)
	behind := r.follower()
	r.backUp(behind, early)
	r.must(behind.Kill())
	r.fill("lost", segment)
	r.settle()
	leader := r.leader()
	saved := r.backUp(leader, dir)

	// A leader whose follower is paused stores a message that it cannot commit.
	others := r.Others(behind)
	paused := others[1-slices.Index(others, leader)]
	r.must(paused.Pause())
	if _, err := leader.Client.Send(r.ctx, keyed("uncommitted")); err == nil {
		t.Fatal("a send was acknowledged without a majority")
	}
	alone := r.backUp(leader, dir)
	for name, content := range testutil.Tree(t, dir) {
		if strings.Contains(content, "uncommitted") || alone.Current {
			t.Fatalf("%s has the message, or the node passes for current: %+v", name, alone)
		}
	}
	r.must(errors.Join(cluster.Kill(others...), behind.Start()))
	r.await(func() error {
		_, err := r.run("recover", "--server", behind.Listen, "--yes")
		if r.status(behind).Role == "leader" {
			return nil
		}
		return errors.Join(err, errors.New("it does not lead"))
	})
	r.wantRefusal("has diverged", behind, dir)
	r.fill("other", 2*segment)
	if r.settle() <= saved.MaxOffset {
		t.Fatal("the recovered log is not the longer")
	}
	r.wantRefusal("has diverged from the backup's", behind, dir)
	r.backUp(behind, early) // the recovery has kept all of that one
}

// rewrite cuts a classic node's log at a message, and has it grow past its old end with the same bodies.
func (r *rig) rewrite(id string) {
	n := r.Nodes[0]
	_, pos, err := store.ParseID(id)
	r.must(errors.Join(err, n.Stop()))
	s, err := store.Open(store.Options{Dir: n.Store, SegmentSize: segment, QueueFileSize: 60000, IndexSlots: 1000, IndexEntries: 10000})
	r.must(err)
	r.must(errors.Join(s.ResetWriteOffset(pos), s.Close(), n.Start()))
	r.send(keyed("cut"))
	r.fill("m", 3*segment)
}

func TestClassicLogThatWasCutIsRefused(t *testing.T) {
	t.Parallel()
	r, dir := start(t, single), newDir(t)
	n, cut := r.Nodes[0], r.send(keyed("cut")).IDs[0]
	r.fill("m", 2*segment)
	_, err := r.backUpDuring(n, dir, func() { r.rewrite(cut) })
	if err == nil || !strings.Contains(err.Error(), "was cut while it was copied") {
		t.Fatalf("got %v", err)
	}
	r.backUp(n, dir)
	r.rewrite(cut)
	r.wantRefusal("has diverged", n, dir)
}

func TestBackupRefusesDirectoriesThatItCannotTrust(t *testing.T) {
	t.Parallel()
	r, dir := start(t, single), newDir(t)
	n := r.Nodes[0]
	r.fill("m", segment)
	_, err := r.backUpDuring(n, dir, func() { r.wantFailure("locked by another process", backupArgs(n.Listen, dir)...) })
	r.must(err)
	r.must(os.Truncate(filepath.Join(dir, "00000000000000000000.log"), 100))
	r.wantRefusal("the backup is damaged", n, dir)
	r.must(os.Remove(filepath.Join(dir, "manifest")))
	r.wantRefusal("neither empty nor a backup", n, dir)
}

func TestRateIsNotExceeded(t *testing.T) {
	t.Parallel()
	r := start(t, single)
	r.fill("m", 4*segment)
	began := time.Now()
	r.mustRun(append(backupArgs(r.Nodes[0].Listen, newDir(t)), "--rate", "500000")...)
	// The first read, a tenth of a second's worth, does not wait.
	if took := time.Since(began); took < time.Second {
		t.Fatalf("%d bytes took %v", r.settle(), took)
	}
}

func TestDamageOnTheNodeIsNeverCopied(t *testing.T) {
	t.Parallel()
	r, dir := start(t, single), newDir(t)
	n := r.Nodes[0]
	_, pos, err := store.ParseID(r.send(keyed("damaged")).IDs[0])
	r.fill("m", 2*segment)
	r.must(errors.Join(err, n.Stop()))
	testutil.FlipBit(t, filepath.Join(n.Store, "commitlog", disk.PosName(0)), pos+500)
	r.must(n.Start())
	r.leader()
	r.wantFailure("no sound copy", backupArgs(n.Listen, dir)...)
	r.wantFailure("no finished backup", "verify", "--backup", dir)
}

func TestSlaveThatLagsDoesNotPassForCurrent(t *testing.T) {
	t.Parallel()
	r := plan(t, pair)
	master, slave := r.Nodes[0], r.Nodes[1]
	master.SetRole("ASYNC_MASTER", "")
	master.Set = append(slices.Clone(master.Set), "haTransferBatchSize=1") // so that the slave falls behind
	r.must(r.Heal())
	r.await(func() error { return master.Client.CreateTopic(r.ctx, topic, 1) })
	r.settle()
	r.fill("m", 8*segment)
	acked := r.status(master).CommittedOffset
	if got := r.backUp(slave, newDir(t)); got.Current && got.MaxOffset < acked {
		t.Fatalf("the master has acknowledged up to pos %d, but: %+v", acked, got)
	}
}
