package store

import (
	"testing"

	"dlnode/internal/base/testutil"
)

// Each write is the last before the power goes, so that no later sync covers for it.
func TestDefaultOptionsKeepWhatWasAckedThroughAPowerCut(t *testing.T) {
	for name, size := range modes {
		t.Run(name, func(t *testing.T) {
			ns, disks := simulated(t, size, WriteDefault)
			ns.configure(func(o *Options) { o.Flush = FlushDefault })
			cutPower := func() *Store {
				for _, d := range disks {
					d.CutPowerAfter(0)
				}
				ns.crash()
				for _, d := range disks {
					d.RebootLosingAll()
				}
				return ns.open()
			}
			testutil.Must(t, ns.open().UpdateMeta(ctx, MetaChange{Table: "topics", Key: "T", Value: "made"}))
			s := cutPower()
			if value, _ := s.Meta("topics", "T"); value != "made" {
				t.Errorf("the metadata is %q", value)
			}
			fill(t, s, 0, 3)
			s = cutPower()
			expectNumbered(t, s, 0, 3)
			_, err := s.Put(ctx, noWait(numbered(3)))
			testutil.Must(t, err)
			expectNumbered(t, cutPower(), 0, 4)
		})
	}
}
