package commitlog

import "sync/atomic"

const (
	// paveBytes of zeros are written at a time, in pieces: the page cache keeps a piece
	// as one folio, and looks at all of its blocks for each small write.
	paveBytes, pavePiece = 256 << 10, 32 << 10
	// Paving pays while syncs are smaller than this. Beyond it, writing everything twice costs more.
	smallSync = 64 << 10
	// paveAfter is by how many the small syncs must outnumber the large ones lately.
	paveAfter = 32
)

var zeros [pavePiece]byte

// paving writes zeros ahead of a log that is synced in small steps.
//
// A block that was only allocated is marked as unwritten, so the sync of its first write has
// to wait for the file system's own records as well, which takes longer than the data. With zeros
// ahead, one sync pays that for many. It changes no byte: all past End are zero already.
type paving struct {
	small atomic.Int64 // rises with small syncs, and falls with large ones
	upTo  int64        // the appender's
}

// noteSync is for the goroutine that syncs.
func (p *paving) noteSync(bytes int64) {
	if bytes < smallSync {
		p.small.Store(min(p.small.Load()+1, 2*paveAfter))
	} else {
		p.small.Store(max(p.small.Load()-bytes/smallSync, 0))
	}
}

// pave is called by the appender, with the end of what it has written, so nothing can be written over.
func (l *Log) pave(end int64) error {
	p, o := &l.paving, &l.opts
	syncedByWriters := o.Buffered && l.pool == nil && o.Flush == Pace{}
	if !syncedByWriters || o.WarmStep > 0 || end <= p.upTo || p.small.Load() < paveAfter || end%o.SegmentSize == 0 {
		return nil
	}
	p.upTo = end + min(paveBytes-end%pavePiece, l.Room(end))
	for at := end; at < p.upTo; at += pavePiece - at%pavePiece {
		if err := l.segmentAt(at).write(zeros[:min(pavePiece-at%pavePiece, p.upTo-at)], at, true); err != nil {
			return err
		}
	}
	return nil
}
