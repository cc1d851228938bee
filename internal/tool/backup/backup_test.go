package backup

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
	"dlnode/store"
)

func quiet(_, _ int64) {}

// eachSample runs a test on copies of the backups of format 1 in testdata, which must never be made anew.
// Each is a full and an incremental run, of a log that had lost its first segment to retention. Queue 0
// of Orders ends at offset 40, message n has the body and the key "m<n>", and one more message is delayed.
func eachSample(t *testing.T, test func(t *testing.T, dir string, opts store.Options)) {
	for _, mode := range []string{store.BackupClassic, store.BackupRaft} {
		t.Run(mode, func(t *testing.T) {
			dir := t.TempDir()
			testutil.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "v1-"+mode))))
			opts := store.Options{FS: simdisk.FS, Dir: filepath.Join(t.TempDir(), "store"), SegmentSize: 4096, QueueFileSize: 2000, IndexSlots: 16, IndexEntries: 400}
			opts.Retention.MaxAge = math.MaxInt64
			if mode == store.BackupRaft {
				opts.ID, opts.Peers = "a", []store.Peer{{ID: "a", Addr: testutil.Addr(t)}}
			}
			test(t, dir, opts)
		})
	}
}

func TestSampleOfFormatOneIsRestored(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		_, err := Verify(t.Context(), simdisk.FS, dir, quiet)
		testutil.Must(t, err)
		_, err = Restore(t.Context(), dir, Stop{}, opts, quiet)
		testutil.Must(t, err)
		expectSample(t, opts)
	})
}

func TestRestoredStoreOutlastsAPowerCutWithItsLogOnAnotherDisk(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		root, log := testutil.Disk(t), testutil.Disk(t)
		opts.Dir, opts.LogDirs = root.Root()+"/store", []string{log.Root() + "/log"}
		_, err := Restore(t.Context(), dir, Stop{}, opts, quiet)
		testutil.Must(t, err)
		root.RebootLosingAll()
		log.RebootLosingAll()
		expectSample(t, opts)
	})
}

func expectSample(t *testing.T, opts store.Options) {
	t.Helper()
	s, err := store.Open(opts)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, s.Close()) }()
	first, end := s.Offsets("Orders", 0)
	_, delayed := s.Offsets(store.ScheduleTopic, 17)
	if _, known := s.Meta("topics", "Orders"); first == 0 || first > 30 || end < 40 || delayed != 1 || !known {
		t.Fatalf("offsets %d to %d, %d delayed, the topic is known: %t", first, end, delayed, known)
	}
	for offset := first; offset < 40; offset++ {
		got, err := s.Get(store.GetRequest{Topic: "Orders", Offset: offset})
		testutil.Must(t, err)
		if messages, err := got.Records.Messages(); len(messages) == 0 || string(messages[0].Body) != fmt.Sprint("m", offset) {
			t.Fatalf("offset %d: %v, %v", offset, messages, err)
		}
	}
}

// wantRefused requires both Verify and Restore to fail with the text, and no store to be left.
func wantRefused(t *testing.T, dir string, opts store.Options, text string) {
	t.Helper()
	_, verified := Verify(t.Context(), simdisk.FS, dir, quiet)
	_, restored := Restore(t.Context(), dir, Stop{}, opts, quiet)
	for _, err := range []error{verified, restored} {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got %v, want %q", err, text)
		}
	}
	if _, err := os.Stat(opts.Dir); err == nil {
		t.Fatalf("a store is left after %v", restored)
	}
}

func TestDamageToEachFileIsNamed(t *testing.T) {
	flip := func(data []byte, at int) []byte {
		data[at] ^= 1
		return data
	}
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		files := testutil.Tree(t, dir)
		if len(files) != 4 {
			t.Fatalf("%d files, want a manifest, a base state and two of the log", len(files))
		}
		for name, sound := range files {
			path, n := filepath.Join(dir, name), len(sound)
			for _, damaged := range [][]byte{
				flip([]byte(sound), 0), flip([]byte(sound), n/2), flip([]byte(sound), n-1), []byte(sound[:n-1]), []byte(sound + "\x00"), make([]byte, n), {},
			} {
				testutil.Must(t, os.WriteFile(path, damaged, 0o600))
				wantRefused(t, dir, opts, path)
			}
			testutil.Must(t, os.Remove(path))
			wantRefused(t, dir, opts, name)
			testutil.Must(t, os.WriteFile(path, []byte(sound), 0o600))
		}
	})
}

func TestManifestThatCannotBeRightIsRefused(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		path := filepath.Join(dir, manifestFile)
		sealed, err := os.ReadFile(path)
		testutil.Must(t, err)
		for text, change := range map[string]func(*manifest){
			"format version 3":    func(m *manifest) { m.Version = 3 },
			"its points reach":    func(m *manifest) { m.Points = m.Points[:1] },
			"is out of order":     func(m *manifest) { m.Points[0].End = m.End + 1 },
			`"../elsewhere"`:      func(m *manifest) { m.Pieces[0].Name = "../elsewhere" },
			"1099511627776 bytes": func(m *manifest) { m.Pieces[1].Size = 1 << 40 },
			"its files reach":     func(m *manifest) { m.Pieces = m.Pieces[:1] },
			"segments of 0 bytes": func(m *manifest) { m.SegmentSize = 0 },
		} {
			m, err := readManifest(simdisk.FS, dir)
			testutil.Must(t, err)
			change(m)
			testutil.Must(t, m.write(simdisk.FS, dir))
			wantRefused(t, dir, opts, text)
			testutil.Must(t, simdisk.FS.WriteFile(path, sealed))
		}
	})
}

func TestRestoreChecksRecordsThatMatchTheManifest(t *testing.T) {
	eachSample(t, func(t *testing.T, dir string, opts store.Options) {
		m, err := readManifest(simdisk.FS, dir)
		testutil.Must(t, err)
		data, err := m.Pieces[1].read(simdisk.FS, nil, dir)
		testutil.Must(t, err)
		data[bytes.Index(data, []byte("m39"))] ^= 1
		m.Pieces[1].Sum = sumOf(data)
		testutil.Must(t, errors.Join(simdisk.FS.WriteFile(filepath.Join(dir, m.Pieces[1].Name), data), m.write(simdisk.FS, dir)))
		if _, err := Restore(t.Context(), dir, Stop{}, opts, quiet); err == nil || !strings.Contains(strings.ToLower(err.Error()), "crc") {
			t.Fatalf("got %v", err)
		}
	})
}
