package javastore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"dlnode/internal/base/disk"

	"github.com/hashicorp/go-hclog"

	"dlnode/fsm"
	"dlnode/internal/base/pending"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/storage/javameta"
)

const (
	// exportPeriod is how old config/ can be after a crash. The Java broker saves its own as often.
	exportPeriod = 10 * time.Second
	// exportPause is the least time between two exports.
	exportPause = 100 * time.Millisecond
)

// Options give a Mirror what it uses of a classic node.
type Options struct {
	FS          disk.FS
	DelaySearch // the log, the applied state, and how to read them

	Dir           string
	QueueFileSize int64
	// Slave and ManualConfirm are the node's settings as it starts.
	Slave, ManualConfirm bool
	Logger               hclog.Logger

	// Foreign reports whether the Java broker may have written to the log.
	Foreign func() bool
	// Writable waits until the node takes writes.
	Writable func(context.Context) error
	// Append queues records for the log, and Commit logs changes of metadata and waits.
	Append func(records []byte, done pending.Done) error
	Commit func(context.Context, ...fsm.Change) error
	// TimerRecord turns a timer message of the Java broker's into one of the store's own, due at that time.
	TimerRecord func(r record.Record, due time.Time) []byte
}

// A Mirror keeps a classic node's metadata and the Java broker's files in agreement.
type Mirror struct {
	opts     Options
	plan     *Plan // nil unless the node takes over as it starts
	fromBase bool  // no checkpoint was loaded, so any overlay has gone with it
	exporter *Exporter
	wake     chan struct{} // capacity 1: makes Run export now

	mu       sync.Mutex // guards the rest, and orders the overlay's changes
	overlay  overlay
	ready    bool  // the log has been applied, and any take-over finished
	master   bool  // the overlay has been logged, and gets nothing more
	searched int64 // how far the log has been searched for deliveries
}

// Open comes before the log is applied. If the Java broker had the store last, it begins the take-over.
func Open(opts Options) (*Mirror, error) {
	plan, err := beginTakeOver(&opts)
	if err != nil {
		return nil, err
	}
	return &Mirror{
		opts: opts, plan: plan, fromBase: opts.State.Applied()%opts.Log.SegmentSize() == 0, wake: make(chan struct{}, 1),
		exporter: NewExporter(opts.FS, opts.Dir, opts.State, opts.QueueFileSize), overlay: overlay{opts.FS, root(opts.Dir), opts.State, opts.Logger},
	}, nil
}

// TakenEnd returns where the Java broker's log ends, if the node is taking that over.
func (m *Mirror) TakenEnd() (end int64, takingOver bool) {
	if m.plan == nil {
		return 0, false
	}
	return m.plan.End, true
}

// Recovered must be called once the log has been applied. It finishes a take-over.
func (m *Mirror) Recovered() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.plan != nil {
		err = finishTakeOver(m.plan, m.overlay)
	} else if m.fromBase && HasOverlay(m.opts.FS, m.opts.Dir) {
		m.overlay.reload()
	}
	m.ready = err == nil
	return err
}

// ErrRefused marks what Follow does not accept.
var ErrRefused = errors.New("refused")

// Follow makes a slave's metadata agree with one of its Java master's files in config/.
func (m *Mirror) Follow(name string, content []byte) error {
	i := slices.IndexFunc(javameta.Files, func(f *javameta.File) bool { return f.Name == name })
	if i < 0 {
		return fmt.Errorf("%w: %.80q is no file that a slave mirrors", ErrRefused, name)
	}
	table, _, err := javameta.Files[i].Parse(content)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.master {
		return fmt.Errorf("%w: only a slave has a master", ErrRefused)
	}
	return m.overlay.add(Changes(m.opts.State, javameta.Files[i], table), nil)
}

// BecomeMaster logs the overlay. It must come before a new master's other writes.
func (m *Mirror) BecomeMaster(write func(records []byte) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.master = true; !m.opts.Foreign() {
		return nil
	}
	m.Wake()                                    // for the timers
	if err := m.countDeliveries(); err != nil { // damage, which must not keep a node from starting
		m.opts.Logger.Warn("cannot tell which delayed messages the Java broker delivered last, so they may come again", "error", err)
	}
	return m.overlay.log(m.opts.Log.SegmentSize(), write)
}

// countDeliveries moves each delay level's progress past the messages whose copies are in the log. It needs mu.
func (m *Mirror) countDeliveries() error {
	changes, searched, err := m.opts.Progress(m.searched)
	if err == nil {
		err = m.overlay.add(changes, nil)
	}
	if err == nil {
		m.searched = searched
	}
	return err
}

// Urgent reports whether changes that are about to be made call for a Wake afterwards.
// An old offset in config/ only repeats messages, but a consumer that finds none skips them.
func (m *Mirror) Urgent(changes []fsm.Change) bool {
	return slices.ContainsFunc(changes, func(c fsm.Change) bool {
		if c.Table == javameta.Offsets.Table {
			_, had := m.opts.State.Meta(c.Table, c.Key)
			return !had || c.Delete
		}
		return c.Table == javameta.Topics.Table || c.Table == javameta.Groups.Table
	})
}

// Wake makes Run do its work now, and not at the end of the period.
func (m *Mirror) Wake() { wait.Wake(m.wake) }

// Run keeps config/ up to date until ctx ends. On a slave it also counts a Java
// master's deliveries, and on a master it takes over the Java broker's timers.
func (m *Mirror) Run(ctx context.Context) {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-m.wake:
		case <-time.After(exportPeriod):
		}
		var err error
		m.mu.Lock()
		master, ready := m.master, m.ready
		if !master && ready && m.opts.Foreign() {
			err = m.countDeliveries()
		}
		m.mu.Unlock()
		began := time.Now()
		if ready {
			err = errors.Join(err, m.exporter.writeConfig())
		}
		pause := min(max(exportPause, 20*time.Since(began)), exportPeriod) // large tables must not keep a core busy
		if master && m.opts.Foreign() {
			err = errors.Join(err, takeTimers(ctx, &m.opts))
		}
		if err != nil && !failing && ctx.Err() == nil {
			m.opts.Logger.Warn("cannot keep up with the Java broker's files, delays or timers", "error", err)
		}
		failing = err != nil
		wait.Sleep(ctx, pause)
	}
}

// Stopped readies the store for the Java broker. Run must have returned, and the state have been saved.
func (m *Mirror) Stopped() {
	if !m.ready {
		return
	}
	if err := errors.Join(m.exporter.writeConfig(), m.exporter.writeExpiredQueues()); err != nil {
		m.opts.Logger.Warn("the store is not ready for the Java broker", "error", err)
	}
}
