package store

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// replicated are the modes that have a peer to repair from.
var replicated = map[string]int{"classic pair": pair, "raft of three": 3}

// patients are nodes on disks that can lose power, with a quick scrub and no checkpoint unless one is asked for.
type patients struct {
	*nodes
	disks []*simdisk.Disk
}

func newPatients(t *testing.T, size int) *patients {
	p := &patients{}
	p.nodes = newNodes(t, size, func() Options {
		p.disks = append(p.disks, testutil.Disk(t))
		o := small(p.disks[len(p.disks)-1].Root())
		o.Flush, o.Dispatch.CheckpointInterval = SyncFlush, time.Hour
		o.Scrub = ScrubOptions{Interval: 150 * time.Millisecond, BytesPerSecond: 1 << 40}
		return o
	})
	return p
}

// eachOf runs a test in those modes, in parallel.
func eachOf(t *testing.T, modes map[string]int, test func(*testing.T, *patients)) {
	t.Parallel()
	for name, size := range modes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newPatients(t, size))
		})
	}
}

func (p *patients) withoutScrub() *patients {
	p.configure(func(o *Options) { o.Scrub.Disabled = true })
	return p
}

func (p *patients) index(s *Store) int { return slices.Index(p.stores, s) }

func (p *patients) checkpoint() {
	for _, s := range p.settled() {
		testutil.Must(p.t, s.fsm.Checkpoint())
	}
}

// crash cuts the power of nodes that have been idle for a second, and so have synced their marks and sums.
func (p *patients) crash(which ...int) {
	for _, i := range which {
		s := p.stores[i]
		_, err := s.log.MendSyncedFile()
		testutil.Must(p.t, err)
		testutil.Must(p.t, s.repair.Close())
		p.disks[i].CutPowerAfter(0)
	}
	for _, i := range which {
		_ = p.stores[i].Close() // it has no disk
		p.stores[i] = nil
		p.disks[i].RebootLosingAll()
	}
}

func (p *patients) all() []int { return sequence(0, len(p.stores), 1) }

func (p *patients) start(which ...int) {
	p.t.Helper()
	for _, i := range which {
		var err error
		p.stores[i], err = Open(p.opts[i])
		testutil.Must(p.t, err)
	}
}

// segment returns the file of a node that holds pos, and where in it.
func (p *patients) segment(i int, pos int64) (path string, off int64) {
	o := p.opts[i]
	return filepath.Join(o.Dir, o.logName(), disk.PosName(pos-pos%o.SegmentSize)), pos % o.SegmentSize
}

func (p *patients) flip(i int, pos int64) {
	path, off := p.segment(i, pos)
	testutil.FlipBit(p.t, path, off)
}

// logOf returns a node's log as its files have it. It may change meanwhile.
func (p *patients) logOf(i int) (log []byte) {
	start, end := p.stores[i].log.Start(), p.stores[i].log.End()
	for pos := start; pos < end; pos += p.opts[i].SegmentSize {
		path, _ := p.segment(i, pos)
		data, _ := simdisk.FS.ReadFile(path)
		log = append(log, data...)
	}
	return log[:min(int64(len(log)), end-start)]
}

// awaitSameLogs makes no read, so it is the scrub or the start that repairs.
func (p *patients) awaitSameLogs() {
	p.t.Helper()
	testutil.Eventually(p.t, "the logs are the same, and no node knows of damage", func() bool {
		first := p.logOf(0)
		differs := slices.ContainsFunc(p.all(), func(i int) bool {
			s := p.stores[i]
			return s.log.AwaitingRepair() || s.Status().Damage != nil || s.fsm.Partial() != nil || i > 0 && !bytes.Equal(first, p.logOf(i))
		})
		if differs {
			time.Sleep(20 * time.Millisecond) // looking is costly
		}
		return !differs
	})
}

// expectWhole checks that every node has the messages from one number on, takes more, and leaves a sound store.
func (p *patients) expectWhole(from, to int) {
	p.t.Helper()
	p.awaitSameLogs()
	fill(p.t, p.open(), to, to+2)
	for _, s := range p.settled() {
		expectNumbered(p.t, s, from, to+2)
	}
	p.mustClose()
	for _, o := range p.opts {
		if _, err := verify(o.Dir); err != nil {
			p.t.Fatalf("%s: %v", o.ID, err)
		}
	}
}

func overwrite(t testutil.T, path string, off int64, with func(file []byte) []byte) {
	t.Helper()
	data, err := simdisk.FS.ReadFile(path)
	testutil.Must(t, err)
	off -= off % disk.SectorSize
	sector := make([]byte, min(disk.SectorSize, int64(len(data))-off))
	copy(sector, with(data))
	testutil.Must(t, simdisk.FS.With(path, disk.ReadWrite, func(f disk.File) error {
		if _, err := f.WriteAt(sector, off); err != nil {
			return err
		}
		return f.Sync()
	}))
}

// harms are the ways in which a disk spoils a file at a byte.
var harms = map[string]func(t testutil.T, path string, off int64){
	"flipped bit": testutil.FlipBit,
	"zeroed block": func(t testutil.T, path string, off int64) {
		overwrite(t, path, off, func([]byte) []byte { return nil })
	},
	"misplaced block": func(t testutil.T, path string, off int64) {
		overwrite(t, path, off, func(f []byte) []byte { return f[len(f)/2+1:] })
	},
	"missing file": func(t testutil.T, path string, _ int64) { testutil.Must(t, simdisk.FS.Remove(path)) },
	"short file": func(t testutil.T, path string, off int64) {
		testutil.Must(t, simdisk.FS.With(path, disk.ReadWrite, func(f disk.File) error {
			if err := f.Resize(off); err != nil {
				return err
			}
			return f.Sync()
		}))
	},
}
