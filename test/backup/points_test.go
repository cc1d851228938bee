package backup_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/internal/tool/backup"
	"dlnode/internal/tool/client"
	"dlnode/test/cluster"
)

func (r *rig) points(dir string) (points []backup.Point) {
	r.t.Helper()
	for line := range bytes.Lines(r.mustRun("restore", "--from", dir, "--list", "--json")) {
		var p backup.Point
		r.must(json.Unmarshal(line, &p))
		points = append(points, p)
	}
	return points
}

func (r *rig) hasTopic(name string) bool {
	var topics []client.TopicConfig
	r.await(func() (err error) {
		topics, err = r.leader().Client.Topics(r.ctx)
		return err
	})
	return slices.ContainsFunc(topics, func(t client.TopicConfig) bool { return t.Name == name })
}

func (r *rig) expectOffset(want int64) {
	r.t.Helper()
	r.await(func() error {
		got, err := r.leader().Client.ConsumerOffset(r.ctx, "billing", topic, 0)
		if err == nil && got != want {
			r.t.Fatalf("the group is at offset %d, want %d", got, want)
		}
		return err
	})
}

// now returns a time after all that has been stored, and before all that will be.
func (r *rig) now() string {
	now := time.Now()
	testutil.Eventually(r.t, "the next millisecond", func() bool { return time.Now().UnixMilli() > now.UnixMilli() })
	return now.In(time.FixedZone("", 8*3600)).Format(time.RFC3339Nano)
}

func TestMistakeIsUndoneAtAPointOrATime(t *testing.T) {
	inBothModes(t, func(t *testing.T, s shape) {
		old, dir := start(t, s, "fileReservedTime=0"), newDir(t)
		commit := func(offset int64) {
			old.await(func() error { return old.leader().Client.CommitOffset(old.ctx, "billing", topic, 0, offset) })
		}
		old.fill("first", 2*segment)
		commit(5)
		source := old.follower()
		atPoint, first := old.messages(source), old.backUp(source, dir)
		old.expire(source, 0) // the first point must outlast the source's retention

		old.fill("between", segment)
		commit(9)
		old.settle()
		atTime, beforeMistake := old.messages(old.leader()), old.now()
		old.await(func() error { return old.leader().Client.DeleteTopic(old.ctx, topic) })
		old.settle()
		second := old.backUp(source, dir)
		old.must(cluster.Kill(old.Nodes...))

		points := old.points(dir)
		for i, run := range []backup.Result{first, second} {
			if p := points[i]; len(points) != 2 || run.Point != i+1 || p.Number != run.Point || p.End != run.MaxOffset || !p.Taken.Equal(*run.Taken) || p.Node != source.ID {
				t.Fatalf("the run %+v, and the points %+v", run, points)
			}
		}
		table := fmt.Sprintf(`^POINT +TAKEN +NODE +CURRENT +MAX OFFSET\n1 +20\S+Z +%s +true +%d\n2 .*\n$`, source.ID, first.MaxOffset)
		if got := old.mustRun("restore", "--from", dir, "--list"); !regexp.MustCompile(table).Match(got) {
			t.Errorf("the table is:\n%s", got)
		}

		if plan(t, shape{1, s.classic}).restore(dir).hasTopic(topic) {
			t.Error("the last point has the deleted topic")
		}
		r := plan(t, shape{1, s.classic}).restore(dir, "--point", "1")
		r.expectMessages(atPoint)
		r.expectOffset(5)
		r = plan(t, s).restore(dir, "--time", beforeMistake)
		r.expectMessages(atTime)
		r.expectOffset(9)

		// The restored nodes go on with a history of their own, which must not replace the backup's.
		r.fill("after", segment)
		r.settle()
		r.wantRefusal("the backup is unchanged", r.leader(), dir)
	})
}

func TestWipedSourceDestroysNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, s shape) {
		r, dir := start(t, shape{1, s.classic}), newDir(t)
		n := r.Nodes[0]
		r.fill("first", segment)
		r.backUp(n, dir)
		earlier := testutil.Tree(t, dir)["manifest"]
		r.fill("second", segment)
		r.backUp(n, dir)

		r.must(errors.Join(n.Kill(), os.RemoveAll(n.Store), r.Heal()))
		r.await(func() error { return n.Client.CreateTopic(r.ctx, topic, 1) })
		r.wantRefusal("the backup is unchanged", n, dir)
		r.fill("first", 3*segment)
		r.wantRefusal("the backup is unchanged", n, dir)
		// With an earlier manifest put back, the second run's file looks like that of a killed run.
		r.must(os.WriteFile(filepath.Join(dir, "manifest"), []byte(earlier), 0o600))
		r.wantRefusal("the backup is unchanged", n, dir)
	})
}

// Each sample was written by the last dlnode of format 1, and must never be made anew. It has a stopped
// node's store and its backup. The first run saved m0 to m2 in Orders, and the topic Mistake. Then
// Mistake was deleted, and the second run saved m3 and m4.
func TestBackupOfFormatOneIsRestoredAndContinued(t *testing.T) {
	inBothModes(t, func(t *testing.T, s shape) {
		s.size = 1
		sample, err := zip.OpenReader(map[bool]string{false: "testdata/format-1-raft.zip", true: "testdata/format-1-classic.zip"}[s.classic])
		testutil.Must(t, err)
		old, top := plan(t, s, "deleteWhen="), t.TempDir()
		n, dir := old.Nodes[0], filepath.Join(top, "backup")
		old.must(errors.Join(os.CopyFS(top, sample), sample.Close(), os.Rename(filepath.Join(top, "store"), n.Store), old.Heal()))
		old.settle()
		saved := old.messages(n)
		if len(saved) != 5 || !strings.HasSuffix(saved[4], "m4\n") {
			t.Fatalf("the sample has %q", saved)
		}
		plan(t, s).restore(dir).expectMessages(saved)

		old.send(keyed("m5"))
		if third := old.backUp(n, dir); !third.Incremental || third.Point != 3 {
			t.Fatalf("the next run: %+v", third)
		}
		if points := old.points(dir); points[0].Taken != nil || points[1].Taken == nil || points[1].Node != "n0" {
			t.Fatalf("the points are %+v", points)
		}
		for point, want := range map[string][]string{"1": saved[:3], "2": saved, "3": old.messages(n)} {
			r := plan(t, s).restore(dir, "--point", point)
			if r.expectMessages(want); r.hasTopic("Mistake") != (point == "1") {
				t.Errorf("point %s has the deleted topic: %t", point, point != "1")
			}
		}
	})
}
