package store

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestOldestSegmentDeletedByHandEverywhereStaysDeleted(t *testing.T) {
	eachOf(t, replicated, func(t *testing.T, p *patients) {
		rs := fill(t, p.open(), 0, 60)
		p.mustClose()
		for i := range p.stores {
			path, _ := p.segment(i, 0)
			testutil.Must(t, simdisk.FS.Remove(path))
		}
		p.start(p.all()...)
		for _, s := range p.stores {
			testutil.Eventually(t, "the node gives the segment up", func() bool {
				first, _ := s.Offsets("T", 0)
				return first > 0
			})
		}
		p.expectWhole(slices.IndexFunc(rs, func(r Receipt) bool { return r.Pos >= 8192 }), 60)
	})
}

// badPage is a disk with one page that cannot be read, nor written in part, until it has been written whole.
type badPage struct {
	disk.Driver
	path  string
	off   int64
	cause error
	bad   atomic.Bool
}

type badPageFile struct {
	disk.File
	page *badPage
}

func (b *badPage) Open(path string, mode disk.Mode) (disk.File, error) {
	f, err := b.Driver.Open(path, mode)
	if err != nil || path != b.path {
		return f, err
	}
	return badPageFile{f, b}, nil
}

func (b *badPage) overlap(off int64, n int) int64 {
	if !b.bad.Load() {
		return 0
	}
	return min(off+int64(n), b.off+4096) - max(off, b.off)
}

func (f badPageFile) ReadAt(p []byte, off int64) (int, error) {
	if f.page.overlap(off, len(p)) > 0 {
		return 0, f.page.cause
	}
	return f.File.ReadAt(p, off)
}

func (f badPageFile) WriteAt(p []byte, off int64) (int, error) {
	if n := f.page.overlap(off, len(p)); n == 4096 {
		f.page.bad.Store(false)
	} else if n > 0 {
		return 0, syscall.EIO
	}
	return f.File.WriteAt(p, off)
}

func TestUnreadablePageIsWrittenAnew(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cause error
		body  int // of zeros, in the first message
	}{
		"several messages":     {syscall.EIO, 1},
		"a device's own error": {syscall.ENODATA, 1},
		"a body of zeros":      {syscall.EIO, 10000},
	} {
		t.Run(name, func(t *testing.T) {
			eachOf(t, replicated, func(t *testing.T, p *patients) {
				p.configure(func(o *Options) { o.SegmentSize = 32 << 10 })
				page := &badPage{Driver: p.disks[1], off: 4096, cause: c.cause}
				page.path, _ = p.segment(1, 0)
				simdisk.Mount(p.disks[1].Root(), page) // in the disk's place
				_, err := p.open().Put(ctx, &Message{Topic: "U", Body: make([]byte, c.body)})
				testutil.Must(t, err)
				fill(t, p.leader(), 0, 30)
				p.checkpoint()
				page.bad.Store(true)
				testutil.Eventually(t, "the page is written anew", func() bool { return !page.bad.Load() })
				p.expectWhole(0, 30)
			})
		})
	}
}

func TestMemberThatCutsDamagePastItsMarkDoesNotVote(t *testing.T) {
	t.Parallel()
	for harm, votes := range map[string]bool{"flipped bit": false, "zeroed block": true} {
		t.Run(harm, func(t *testing.T) {
			t.Parallel()
			p := newPatients(t, 3)
			fill(t, p.open(), 0, 4)
			p.settled()
			b := (p.index(p.leader()) + 1) % 3
			testutil.Eventually(t, "it votes", func() bool { return p.stores[b].Status().Voting })
			markFile := filepath.Join(p.opts[b].Dir, "state", "durable")
			mark, err := simdisk.FS.ReadFile(markFile)
			testutil.Must(t, err)
			r, err := p.leader().Put(ctx, &Message{Topic: "U", Body: bytes.Repeat([]byte("x"), 3000)})
			testutil.Must(t, err)
			p.settled()
			testutil.Must(t, p.stores[b].log.Sync(r.Pos+3000))
			p.crash(p.all()...)
			testutil.Must(t, simdisk.FS.WriteFile(markFile, mark)) // its last sync was a moment earlier
			path, off := p.segment(b, r.Pos+1500)
			harms[harm](t, path, off)
			for range 2 { // the second start finds the log cut
				p.start(b)
				if st := p.stores[b].Status(); st.MaxPos > r.Pos || groupOf(p.stores[b]).Status().Voting != votes {
					t.Fatalf("want voting %v: %+v", votes, st)
				}
				p.crash(b)
			}
			p.start(p.all()...)
			p.expectWhole(0, 4)
		})
	}
}

func TestSlaveKeepsTheDamagedTailThatItCuts(t *testing.T) {
	t.Parallel()
	p := newPatients(t, pair)
	rs := fill(t, p.open(), 0, 10)
	p.settled()
	testutil.Must(t, p.stores[1].log.Sync(p.stores[1].log.End()))
	p.crash(1)
	testutil.Must(t, p.stores[0].ResetWriteOffset(rs[5].Pos))
	p.flip(1, rs[5].Pos+atBody)
	p.start(1)
	testutil.Eventually(t, "the slave has cut its log", func() bool { return !p.stores[1].log.AwaitingRepair() })
	for _, tail := range testutil.Tree(t, filepath.Join(p.opts[1].Dir, "state", "cut")) {
		if strings.Contains(tail, string(numbered(9).Body)) {
			return
		}
	}
	t.Fatal("the sound messages behind the damage are gone")
}

func TestSumsLeaveMemoryDuringALongStart(t *testing.T) {
	t.Parallel()
	p := newPatients(t, 0)
	rs := fill(t, p.open(), 0, 10)
	p.crash(0)
	dir := filepath.Join(p.opts[0].Dir, sumsDir)
	testutil.Must(t, simdisk.FS.Prune(dir, func(disk.Entry) bool { return false }))
	var replayed, written atomic.Bool
	p.opts[0].Dispatch.Dispatchers = []func(*Message) error{func(*Message) error {
		if !replayed.Swap(true) {
			testutil.Eventually(t, "the sums are in their file", func() bool {
				written.Store(simdisk.FS.Exists(filepath.Join(dir, disk.PosName(rs[0].Pos/8192*8192))))
				return written.Load()
			})
		}
		return nil
	}}
	if p.start(0); !written.Load() {
		t.Fatal("the start replayed nothing")
	}
}

func TestLeaderThatCannotReadAnUncommittedEntryStops(t *testing.T) {
	t.Parallel()
	p := newPatients(t, 3)
	fill(t, p.open(), 0, 4)
	p.settled()
	s := p.leader()
	a, end := p.index(s), s.log.End()
	b, c := (a+1)%3, (a+2)%3
	testutil.Eventually(t, "all vote", func() bool { return p.stores[b].Status().Voting && p.stores[c].Status().Voting })
	p.crash(b, c)
	testutil.Must(t, s.PutAsync(&Message{Topic: "T", Body: make([]byte, 3000)}, func(Receipt, error) {}))
	testutil.Eventually(t, "the leader has synced it", func() bool { return s.log.Durable() > end+3000 })
	p.flip(a, end+1000)
	p.start(b) // which can only follow it
	testutil.Eventually(t, "the leader has stopped", func() bool { return s.ctx.Err() != nil })
	if err := s.Close(); !errors.Is(err, ErrCorrupt) {
		t.Errorf("it stopped with %v", err)
	}
	p.start(c, a)
	p.leader()
	p.expectWhole(0, 4)
}
