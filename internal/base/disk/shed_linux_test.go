package disk_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestShedUnmapsWhatIsIdleAndLosesNoWrite(t *testing.T) {
	const size = 40 << 20 // two steps and a half
	path, want := filepath.Join(t.TempDir(), "f"), bytes.Repeat([]byte("page"), size/4)
	testutil.Must(t, simdisk.FS.With(path, disk.Create, func(f disk.File) error {
		testutil.Must(t, f.Allocate(size))
		m, err := f.Map(size, true)
		testutil.Must(t, err)
		shed := func(wantMiB int64) {
			t.Helper()
			m.Shed()
			if got := testutil.MappedBytes(t, path); got > wantMiB<<20 || got < (wantMiB-4)<<20 { // the kernel may be moving some
				t.Errorf("%d bytes are mapped, want %d MiB", got, wantMiB)
			}
		}
		_, err = m.WriteAt(want, 0)
		testutil.Must(t, err)
		shed(40)
		_, err = m.ReadAt(make([]byte, 2), 32<<20-1)
		testutil.Must(t, err)
		shed(24)
		shed(0)

		got := make([]byte, size)
		if _, err = m.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the mapping has lost what was written: %v", err)
		}
		shed(40)
		shed(0)
		return m.Close()
	}))
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the file has lost what was written: %v", err)
	}
}
