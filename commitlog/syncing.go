package commitlog

// Syncing reports whether a sync or a cut is under way. It never waits for the disk.
func (l *Log) Syncing() bool {
	l.flushMu.Lock()
	defer l.flushMu.Unlock()
	return l.flushing
}
