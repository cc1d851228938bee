package disks

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"dlnode/internal/base/testutil"
)

// The image is the device. The page cache keeps the sound bytes, so only a read that passes it can tell.
func TestScrubFindsDamageBehindThePageCache(t *testing.T) {
	g := newGroup(t, 1, "flushDiskType=SYNC_FLUSH", "scrubInterval=100")
	n, image := g.Nodes[0], filepath.Join(g.dir, "image")
	newImage(t, image, 16*mib)
	mountImage(t, image, n.Store)
	g.start()
	g.store(n, 20)
	g.expect(n, 0)

	device, err := os.OpenFile(image, os.O_RDWR, 0)
	testutil.Must(t, err)
	defer func() { testutil.Must(t, device.Close()) }()
	content, err := os.ReadFile(image)
	at := int64(bytes.Index(content, []byte(g.acked[7][:100])))
	_, writeErr := device.WriteAt([]byte("rot"), at+50)
	testutil.Must(t, errors.Join(err, writeErr))
	g.await(func() error {
		now := make([]byte, 100)
		if _, err := device.ReadAt(now, at); err != nil || string(now) != g.acked[7][:100] {
			return errors.Join(fmt.Errorf("the device still has %q", now), err)
		}
		if s := g.status(n); s.Repairs.Frames != 1 || s.Damage != nil {
			return fmt.Errorf("status: %+v", s)
		}
		return nil
	})
	g.expect(n, 0)
}
