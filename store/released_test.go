package store

import (
	"archive/zip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
)

// released unpacks stores that the first release's binary wrote. Each has the
// topic T, the group G at offset 7 of both queues, messages 0 to 49, and message
// 50 waiting at delay level 2. The classic node and n2 were killed, so their logs
// reach past their checkpoints.
func released(t *testing.T, name string, size int) *nodes {
	archive, err := zip.OpenReader("testdata/first-release-" + name + ".zip")
	testutil.Must(t, err)
	dir := t.TempDir()
	testutil.Must(t, os.CopyFS(dir, archive))
	testutil.Must(t, archive.Close())
	ns := newNodes(t, size, func() Options { return small(filepath.Join(dir, "n0")) })
	return ns.configure(func(o *Options) {
		if o.Retention.Disabled, o.DelayLevels = true, []time.Duration{time.Second, 3650 * 24 * time.Hour}; size > 0 {
			o.Dir = filepath.Join(dir, o.ID)
		}
	})
}

func TestStoresOfTheFirstReleaseOpenWhole(t *testing.T) {
	for name, size := range map[string]int{"classic": 0, "group": 3} {
		t.Run(name, func(t *testing.T) {
			ns := released(t, name, size)
			verify := func(messages int64) {
				t.Helper()
				for _, o := range ns.opts {
					if report, err := Verify(ctx, o.Dir); err != nil || report.Messages != messages {
						t.Fatalf("%s: %+v, %v", o.Dir, report, err)
					}
				}
			}
			verify(51)
			ns.open()
			for _, s := range ns.settled() {
				expectNumbered(t, s, 0, 50)
				for _, want := range []MetaChange{
					{Table: "topics", Key: "T", Value: `"readQueueNums":2`}, {Table: "groups", Key: "G", Value: `"consumeEnable":true`},
					{Table: "offsets", Key: "G/T/0", Value: `"offset":7`}, {Table: "offsets", Key: "G/T/1", Value: `"offset":7`},
				} {
					if value, _ := s.Meta(want.Table, want.Key); !strings.Contains(value, want.Value) {
						t.Errorf("%s/%s is %q", want.Table, want.Key, value)
					}
				}
			}
			ns.mustClose()

			s := ns.configure(func(o *Options) { o.DelayLevels = []time.Duration{time.Millisecond, time.Millisecond} }).open()
			testutil.Eventually(t, "the delayed message is delivered", func() bool {
				_, end := s.Offsets("T", 0)
				return end > 25
			})
			fill(t, ns.leader(), 51, 70)
			for _, s := range ns.settled() {
				expectNumbered(t, s, 0, 70)
			}
			ns.mustClose()
			verify(71)
		})
	}
}
