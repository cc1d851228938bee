package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"dlnode/internal/backup/image"
	"dlnode/internal/inside"
	"dlnode/internal/staging"
	"dlnode/store"
)

// Restore makes the store that a node with those options will open. It appears whole or not at all.
// The peers need not be the old group's. A segment size of zero means the backup's.
func Restore(ctx context.Context, dir string, opts store.Options, progress func(done, total int64)) (Summary, error) {
	m, err := readManifest(dir)
	if err != nil {
		return Summary{}, err
	}
	if err := m.suits(opts); err != nil {
		return Summary{}, err
	}
	base, err := m.Base.read(nil, dir)
	if err != nil {
		return Summary{}, err
	}
	log := &logReader{ctx: ctx, dir: dir, pieces: m.Pieces, progress: func(done int64) { progress(done, m.End-m.Start) }}
	return m.summary(), staging.Build(opts.Dir, func(work string) error {
		opts.Dir, opts.LogDirs, opts.SegmentSize = work, nil, m.SegmentSize
		return inside.Of(new(store.Store)).Restore(opts, image.Source{Log: m.Log, Base: base, Bytes: log})
	})
}

func (m *manifest) suits(o store.Options) error {
	const switchLater = "; export and import can change the mode afterwards"
	usual := filepath.Join(o.Dir, "commitlog")
	if m.Mode == image.Raft {
		usual = filepath.Join(o.Dir, "dledger-"+o.ID, "data")
	}
	switch {
	case m.Mode == image.Raft && len(o.Peers) == 0:
		return errors.New("this is the backup of a Raft group: give the --peers and --id that the restored member will have" + switchLater)
	case m.Mode == image.Classic && len(o.Peers) > 0:
		return errors.New("this is the backup of a classic node: restore it without --peers" + switchLater)
	case o.SegmentSize != 0 && o.SegmentSize != m.SegmentSize:
		return fmt.Errorf("mappedFileSizeCommitLog is %d, but a log keeps its segment size: set it to the backup's, %d", o.SegmentSize, m.SegmentSize)
	case len(o.ReadOnlyLogDirs) > 0 || len(o.LogDirs) > 1 || len(o.LogDirs) == 1 && filepath.Clean(o.LogDirs[0]) != usual:
		return fmt.Errorf("a restore puts the log in %s: leave out storePathCommitLog, storePathDLedgerCommitLog and readOnlyCommitLogStorePaths, "+
			"and move its files afterwards", usual)
	}
	return nil
}

// logReader reads a backup's log, and gives out no byte of a file before all of it is checked.
type logReader struct {
	ctx      context.Context
	dir      string
	pieces   []file // still to be read
	progress func(done int64)

	buf, rest []byte
	done      int64
}

func (r *logReader) Read(p []byte) (n int, err error) {
	if len(r.rest) == 0 {
		if len(r.pieces) == 0 {
			return 0, io.EOF
		}
		if err := r.ctx.Err(); err != nil {
			return 0, err
		}
		r.progress(r.done)
		if r.buf, err = r.pieces[0].read(r.buf, r.dir); err != nil {
			return 0, err
		}
		r.rest, r.pieces, r.done = r.buf, r.pieces[1:], r.done+int64(len(r.buf))
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
