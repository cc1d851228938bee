package store

import (
	"errors"
	"strings"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestFillingDiskCostsOnlyWhatHasBeenRead(t *testing.T) {
	for name, size := range map[string]int{"classic": 0, "raft": 1} {
		t.Run(name, func(t *testing.T) {
			ns, disks := retaining(t, size, RetentionOptions{})
			s := ns.open()
			receipts := fill(t, s, 0, 100)
			testutil.Must(t, s.fsm.Checkpoint())
			overfill(t, s, disks[0])
			expectStart := func(want int64, holder string) {
				t.Helper()
				_, held := s.cleaner.Clean(ctx, false, true)
				if got := s.Status().MinPos; got != want-want%8192 || held == nil || !strings.Contains(held.Error(), holder) {
					t.Fatalf("the log starts at %d, and the first unread message at %d: %v", got, want, held)
				}
			}
			expectStart(0, "topic T is not known to be read from offset 0 of queue 0")
			if _, err := s.Put(ctx, numbered(100)); !errors.Is(err, ErrDiskFull) || !strings.Contains(err.Error(), "topic T") || s.Status().Disk != err.Error() {
				t.Fatalf("put: %v; status: %s", err, s.Status().Disk)
			}
			s.TrackReaders(func(_ string, queue int32) (int64, bool) { return 50, queue == 0 })
			expectStart(0, "offset 0 of queue 1")
			s.TrackReaders(func(_ string, queue int32) (int64, bool) { return 50 - 35*int64(queue), true })
			expectStart(receipts[31].Pos, "offset 15 of queue 1")
			expectNumbered(t, s, firstNumber(s), 100)
			if lost := diskCount(s, "forcedUnreadMessagesDeleted"); lost != 0 || firstNumber(s) == 0 {
				t.Errorf("%d messages are gone, %d of them unread", firstNumber(s), lost)
			}
		})
	}
}

// overfill gives the disk so much to hold that it stays full whatever the store deletes.
func overfill(t *testing.T, s *Store, d *simdisk.Disk) {
	testutil.Must(t, simdisk.FS.WriteFile(d.Root()+"/core", make([]byte, 8<<20)))
	fillTo(t, d, 95)
	awaitRefusal(t, s)
}

func TestNeverForceKeepsWhatHasBeenRead(t *testing.T) {
	ns, disks := retaining(t, 0, RetentionOptions{NeverForce: true})
	s := ns.open()
	fill(t, s, 0, 100)
	s.TrackReaders(func(string, int32) (int64, bool) { return 50, true })
	overfill(t, s, disks[0])
	if st := s.Status(); st.MinPos != 0 || !strings.Contains(st.Disk, "cleanFileForciblyEnable=false") {
		t.Errorf("%+v", st)
	}
	o := ns.opts[0]
	if o.Retention.DeleteUnread = true; o.Validate() == nil {
		t.Error("NeverForce and DeleteUnread are accepted together")
	}
}
