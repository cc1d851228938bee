package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
	"dlnode/store"
)

// storeTimes restores a sample, and returns the store time of each message in Orders.
func storeTimes(t *testing.T, dir string, stop Stop, opts store.Options) (r Restored, times []time.Time) {
	t.Helper()
	opts.Dir = testutil.Disk(t).Root() + "/store"
	r, err := Restore(t.Context(), dir, stop, opts, quiet)
	testutil.Must(t, err)
	s, err := store.Open(opts)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, s.Close()) }()
	for offset, end := s.Offsets("Orders", 0); offset < end; offset++ {
		got, err := s.Get(store.GetRequest{Topic: "Orders", Offset: offset})
		testutil.Must(t, err)
		messages, err := got.Records.Messages()
		testutil.Must(t, err)
		if string(messages[0].Body) == fmt.Sprint("m", offset) { // not the delayed one, which is overdue
			times = append(times, messages[0].StoreTime)
		}
	}
	return r, times
}

func TestRestoreStopsAtEveryTime(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		_, all := storeTimes(t, dir, Stop{}, opts)
		for _, until := range all {
			want := slices.DeleteFunc(slices.Clone(all), until.Before)
			r, got := storeTimes(t, dir, Stop{Time: &until}, opts)
			if !slices.Equal(got, want) || !r.LastStored.Equal(until) || len(want) < len(all) && !r.Partial {
				t.Fatalf("until %v: %d messages, want %d: %+v", until, len(got), len(want), r)
			}
		}
		if r, got := storeTimes(t, dir, Stop{Time: new(all[0].Add(time.Hour))}, opts); len(got) != len(all) || r.Partial {
			t.Errorf("a time after the end gives %d of %d messages: %+v", len(got), len(all), r)
		}
	})
}

func TestRestoreRefusesAStopThatTheBackupLacks(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		for want, stop := range map[string]Stop{"its points are 1 to 2": {Point: 3}, "its first record was stored at 20": {Time: new(time.Time)}} {
			if _, err := Restore(t.Context(), dir, stop, opts, quiet); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			if _, err := os.Stat(opts.Dir); err == nil {
				t.Fatal("a store is left")
			}
		}
	})
}

func TestRestoreTellsOfExpiredMessages(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		kept, _ := storeTimes(t, dir, Stop{}, opts)
		opts.Retention = store.RetentionOptions{MaxAge: time.Millisecond, Disabled: true}
		if expired, _ := storeTimes(t, dir, Stop{}, opts); kept.Expired || !expired.Expired {
			t.Errorf("kept for ever: %+v; for a moment: %+v", kept, expired)
		}
	})
}

func TestDamageToALaterRunSparesEarlierPoints(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		_, want := storeTimes(t, dir, Stop{Point: 1}, opts)
		m, err := readManifest(simdisk.FS, dir)
		testutil.Must(t, err)
		testutil.Must(t, os.Remove(filepath.Join(dir, m.Pieces[1].Name)))
		if _, got := storeTimes(t, dir, Stop{Point: 1}, opts); len(got) == 0 || !slices.Equal(got, want) {
			t.Errorf("%d messages, want %d", len(got), len(want))
		}
		if _, err := Verify(t.Context(), simdisk.FS, dir, quiet); err == nil || !strings.Contains(err.Error(), "--point 1 ") {
			t.Errorf("got %v", err)
		}
		testutil.FlipBit(t, filepath.Join(dir, m.Pieces[0].Name), 0)
		if _, err := Verify(t.Context(), simdisk.FS, dir, quiet); err == nil || strings.Contains(err.Error(), "--point") {
			t.Errorf("with no sound point, got %v", err)
		}
	})
}

func FuzzManifest(f *testing.F) {
	sealed, err := os.ReadFile("testdata/v1-raft/manifest")
	testutil.Must(f, err)
	data, _ := disk.Unseal(sealed)
	f.Add(data)
	f.Add([]byte(`{"version":2,"mode":"classic","segmentSize":4096,"base":{"name":"base","size":1},"points":[{"point":1}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := parseManifest("manifest", data); err == nil && (m.lastPoint().End != m.End || m.pointsUpTo(m.End) != m.lastPoint().Number) {
			t.Fatalf("accepted %+v", m)
		}
	})
}
