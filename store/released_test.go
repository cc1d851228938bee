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

// released unpacks stores that commit 5073273 wrote. Each has the topic T, the
// group G at offset 7 of both queues, messages 0 to 49, message 50 waiting at delay
// level 2, a timer and an open transaction. The classic node and n2 were copied
// while they ran, so their logs reach past their checkpoints, as after a kill.
func released(t *testing.T, name string, size int) *nodes {
	archive, err := zip.OpenReader("testdata/5073273-" + name + ".zip")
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

func TestStoresOfTheReleaseOpenWhole(t *testing.T) {
	for name, size := range map[string]int{"classic": 0, "group": 3} {
		t.Run(name, func(t *testing.T) {
			ns := released(t, name, size)
			verify := func(messages int64) {
				t.Helper()
				for _, o := range ns.opts {
					if report, err := verify(o.Dir); err != nil || report.Messages != messages {
						t.Fatalf("%s: %+v, %v", o.Dir, report, err)
					}
				}
			}
			verify(53)
			ns.open()
			for _, s := range ns.settled() {
				expectNumbered(t, s, 0, 50)
				if info := s.RuntimeInfo(); info["openTransactions"] != "1" || info["pendingTimers"] != "1" {
					t.Errorf("%s transactions are open and %s timers wait, want one of each", info["openTransactions"], info["pendingTimers"])
				}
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
			verify(73)
		})
	}
}
