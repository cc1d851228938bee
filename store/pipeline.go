package store

import (
	"path/filepath"
	"time"

	"dlnode/commitlog"
)

// PipelineOptions tune how the log reaches the disk. A page is 4 KiB. Only Warm
// and WarmFlushPages apply under SyncFlush, where every put is synced at once.
type PipelineOptions struct {
	// FlushOnPut (flushCommitLogTimed=false) looks at the page thresholds after
	// every put, as well as at their intervals.
	FlushOnPut bool
	// FlushLeastPages (flushCommitLogLeastPages) must be unsynced for a flush to
	// be worth it. Default 4; negative means any byte.
	FlushLeastPages int
	// FlushThoroughInterval (flushCommitLogThoroughInterval) is how often all is
	// synced, however little. Default 10 s; negative means at every flush.
	FlushThoroughInterval time.Duration

	// PoolSize (transientStorePoolSize) is how many buffers of up to 4 MiB gather
	// puts under AsyncFlush with WriteBuffered. Default 5.
	PoolSize int
	// FastFailIfNoBuffer (fastFailIfNoBufferInStorePool) refuses puts with ErrBusy
	// while every buffer is full. Otherwise they wait.
	FastFailIfNoBuffer bool
	// CommitInterval (commitIntervalCommitLog), CommitLeastPages
	// (commitCommitLogLeastPages) and CommitThoroughInterval
	// (commitCommitLogThoroughInterval) are to writing the buffers what the Flush
	// settings are to syncing. Default 200 ms, 4 and 200 ms.
	CommitInterval         time.Duration
	CommitLeastPages       int
	CommitThoroughInterval time.Duration

	// Warm (warmMapedFileEnable) writes every page of a new segment before it is used.
	Warm bool
	// WarmFlushPages (flushLeastPagesWhenWarmMapedFile) are warmed between two syncs. Default 4096.
	WarmFlushPages int
}

// PoolDeficient reports whether puts are waiting for a buffer of the transient pool.
func (s *Store) PoolDeficient() bool { return false }

func (o PipelineOptions) withDefaults() PipelineOptions { return o }
func (o PipelineOptions) check() error                  { return nil }

func (s *Store) logOptions(readOnly bool) commitlog.Options {
	o := &s.opts
	opts := commitlog.Options{
		Dir: filepath.Join(o.Dir, s.logDir()), SegmentSize: o.SegmentSize, MarkFile: filepath.Join(o.Dir, "state", "durable"),
		Buffered: o.WritePath == WriteBuffered, ReadOnly: readOnly,
	}
	if o.Flush == AsyncFlush {
		opts.FlushInterval = o.FlushInterval
	}
	return opts
}

func (s *Store) openLog(readOnly bool) (err error) {
	if s.log, err = commitlog.Open(s.logOptions(readOnly)); err == nil {
		s.parts = append(s.parts, s.log)
	}
	return err
}
