package simdisk

import (
	"io"
	"strings"
	"sync"

	"dlnode/internal/base/disk"
)

// FS is the file system to give the code under test. It has every Disk at its
// Root, and the operating system's files everywhere else.
var FS = disk.NewFS(&mounts)

var mounts mountTable

// Mount serves every path under root from d until unmount is called.
func Mount(root string, d disk.Driver) (unmount func()) {
	mounts.Store(root, d)
	return func() { mounts.Delete(root) }
}

// At returns the driver that serves path.
func At(path string) disk.Driver {
	found := disk.OS.Driver()
	mounts.Range(func(root, d any) bool {
		under := strings.HasPrefix(path+"/", root.(string)+"/")
		if under {
			found = d.(disk.Driver)
		}
		return !under
	})
	return found
}

// mountTable maps root directories to drivers, and hands each call to the one that has its path.
type mountTable struct{ sync.Map }

func (*mountTable) Open(path string, m disk.Mode) (disk.File, error) { return At(path).Open(path, m) }
func (*mountTable) Mkdir(path string) error                          { return At(path).Mkdir(path) }
func (*mountTable) List(dir string) ([]disk.Entry, error)            { return At(dir).List(dir) }
func (*mountTable) Remove(path string) error                         { return At(path).Remove(path) }
func (*mountTable) Rename(from, to string) error                     { return At(to).Rename(from, to) }
func (*mountTable) SyncDir(dir string) error                         { return At(dir).SyncDir(dir) }
func (*mountTable) Lock(path string) (io.Closer, error)              { return At(path).Lock(path) }
func (*mountTable) LockDir(dir string) (io.Closer, error)            { return At(dir).LockDir(dir) }
func (*mountTable) Usage(path string) (disk.Usage, error)            { return At(path).Usage(path) }

// SyncVolume implements disk.Volume. For a driver that does not, it syncs every file under dir.
func (*mountTable) SyncVolume(dir string) error {
	if v, ok := At(dir).(disk.Volume); ok {
		return v.SyncVolume(dir)
	}
	entries, err := FS.List(dir)
	for _, e := range entries {
		if path := dir + "/" + e.Name; err == nil && e.IsDir {
			err = mounts.SyncVolume(path)
		} else if err == nil {
			err = FS.With(path, disk.ReadWrite, disk.File.Sync)
		}
	}
	if err != nil {
		return err
	}
	return At(dir).SyncDir(dir)
}
