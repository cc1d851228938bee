package commitlog

import "sync/atomic"

const (
	// fillBytes of zeros are written at a time, in pieces: the page cache keeps a piece
	// as one folio, and looks at all of its blocks for each small write.
	fillBytes, fillPiece = 256 << 10, 32 << 10
	// Filling pays while syncs are smaller than this. Beyond it, writing everything twice costs more.
	smallSync = 64 << 10
	// fillAfter is by how many the small syncs must outnumber the large ones lately.
	fillAfter = 32
)

var zeros [fillPiece]byte

// zeroFill writes zeros ahead of a log that is synced in small steps.
//
// The file system flags a block that was only allocated as unwritten, so the sync of its first write
// must wait for the file system's own records as well, which takes longer than the data. With zeros
// ahead, one sync pays that for many. It changes no byte: all past End are zero already.
type zeroFill struct {
	small atomic.Int64 // rises with small syncs, and falls with large ones
	upTo  int64        // how far zeros have been written; only the appender uses it
}

// noteSync is for the goroutine that syncs.
func (p *zeroFill) noteSync(bytes int64) {
	if bytes < smallSync {
		p.small.Store(min(p.small.Load()+1, 2*fillAfter))
	} else {
		p.small.Store(max(p.small.Load()-bytes/smallSync, 0))
	}
}

// fillAhead is called by the appender, with the end of what it has written, so nothing can be written over.
func (l *Log) fillAhead(end int64) error {
	p, o := &l.zeroFill, &l.opts
	syncedByWriters := o.Buffered && l.pool == nil && o.Flush == Pace{}
	if !syncedByWriters || o.WarmStep > 0 || end <= p.upTo || p.small.Load() < fillAfter || end%o.SegmentSize == 0 {
		return nil
	}
	p.upTo = end + min(fillBytes-end%fillPiece, l.Room(end))
	for at := end; at < p.upTo; at += fillPiece - at%fillPiece {
		if err := l.segments.at(at).write(zeros[:min(fillPiece-at%fillPiece, p.upTo-at)], at, true); err != nil {
			return err
		}
	}
	return nil
}
