package backup

import (
	"context"
	"errors"
	"fmt"
	"io"

	"dlnode/internal/backup/image"
	"dlnode/internal/inside"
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
	opts.SegmentSize = m.SegmentSize
	return m.summary(), inside.Of(new(store.Store)).Restore(opts, image.Source{Log: m.Log, Base: base, Bytes: log})
}

func (m *manifest) suits(o store.Options) error {
	const switchLater = "; export and import can change the mode afterwards"
	switch {
	case m.Mode == image.Raft && len(o.Peers) == 0:
		return errors.New("this is the backup of a Raft group: give the --peers and --id that the restored member will have" + switchLater)
	case m.Mode == image.Classic && len(o.Peers) > 0:
		return errors.New("this is the backup of a classic node: restore it without --peers" + switchLater)
	case o.SegmentSize != 0 && o.SegmentSize != m.SegmentSize:
		return fmt.Errorf("mappedFileSizeCommitLog is %d, but a log keeps its segment size: set it to the backup's, %d", o.SegmentSize, m.SegmentSize)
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
