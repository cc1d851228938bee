package store

import (
	"path/filepath"

	"dlnode/commitlog"
)

// PipelineOptions tune how the log reaches the disk.
type PipelineOptions struct{}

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
