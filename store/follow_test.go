package store

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestFollowYieldsOldMessagesAndThenNewOnes(t *testing.T) {
	t.Parallel()
	eachMode(t, func(t *testing.T, ns *nodes) {
		leader := ns.open()
		fill(t, leader, 0, 20)
		offset := int64(3)
		for m, err := range ns.stores[len(ns.stores)-1].Follow(ctx, GetRequest{Topic: "T", Offset: 1, MaxCount: 2, Filter: Filter{Tags: []string{"标签0"}}}) {
			if testutil.Must(t, err); m.QueueOffset != offset || string(m.Body) != string(numbered(int(2*offset)).Body) {
				t.Fatalf("got %q at offset %d, want offset %d", m.Body, m.QueueOffset, offset)
			}
			if offset == 9 {
				fill(t, leader, 20, 40)
			}
			if offset += 3; offset > 18 {
				break
			}
		}
	})
}

func TestFollowEndsWithTheCause(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  func(*testing.T, *Store, context.CancelFunc) error
		want error
	}{
		"the context ends": {func(_ *testing.T, _ *Store, cancel context.CancelFunc) error { cancel(); return nil }, context.Canceled},
		"the store closes": {func(_ *testing.T, s *Store, _ context.CancelFunc) error { return s.Close() }, ErrClosed},
		"the queue is deleted": {func(_ *testing.T, s *Store, _ context.CancelFunc) error {
			_, err := s.CleanUnusedTopics(ctx, func(string) bool { return false })
			return err
		}, ErrNotFound},
		"the next message is deleted": {func(t *testing.T, s *Store, _ context.CancelFunc) error {
			return s.Trim(fill(t, s, 1, 80)[78].Pos)
		}, ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			s := openAlone(t)
			fill(t, s, 0, 1)
			ctx, cancel := context.WithTimeout(ctx, testutil.Patience)
			defer cancel()
			next, stop := iter.Pull2(s.Follow(ctx, GetRequest{Topic: "T"}))
			defer stop()
			_, err, _ := next()
			testutil.Must(t, err)
			testutil.Must(t, c.end(t, s, cancel))
			if _, err, _ := next(); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
			if _, _, more := next(); more {
				t.Error("it went on after its error")
			}
		})
	}
}

// stallingDisk blocks the reads of its files while stalled is set, until resume is closed.
type stallingDisk struct {
	disk.Driver
	*stall
}

type stall struct {
	stalled atomic.Bool
	onRead  func()
	resume  chan struct{}
}

type stallingFile struct {
	disk.File
	*stall
}

func (d stallingDisk) Open(path string, mode disk.Mode) (disk.File, error) {
	f, err := d.Driver.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return stallingFile{f, d.stall}, nil
}

func (f stallingFile) ReadAt(p []byte, off int64) (int, error) {
	if f.stalled.Load() {
		f.onRead()
		<-f.resume
	}
	return f.File.ReadAt(p, off)
}

func TestAContextEndsAReadThatWaitsForAPeer(t *testing.T) {
	t.Parallel()
	second := func(_ any, err error) error { return err }
	for name, read := range map[string]func(context.Context, *Store, Receipt) error{
		"Get": func(ctx context.Context, s *Store, _ Receipt) error {
			return second(s.GetContext(ctx, GetRequest{Topic: "T"}))
		},
		"Lookup": func(ctx context.Context, s *Store, r Receipt) error { return second(s.LookupContext(ctx, r.Pos)) },
		"Query": func(ctx context.Context, s *Store, _ Receipt) error {
			return second(s.QueryContext(ctx, Query{Topic: "T", Key: "键0"}))
		},
		"Locate": func(ctx context.Context, s *Store, _ Receipt) error { return second(s.LocateContext(ctx, "T", 0, 0)) },
		"OffsetByTime": func(ctx context.Context, s *Store, r Receipt) error {
			return second(s.OffsetByTimeContext(ctx, "T", 0, r.StoreTime))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachOf(t, replicated, func(t *testing.T, p *patients) {
				impatient, cancel := context.WithCancel(ctx)
				peers := &stall{onRead: cancel, resume: make(chan struct{})}
				resume := sync.OnceFunc(func() { close(peers.resume) })
				defer resume()
				reader := len(p.disks) - 1
				for _, d := range p.disks[:reader] {
					simdisk.Mount(d.Root(), stallingDisk{d, peers})
				}
				r := fill(t, p.withoutScrub().open(), 0, 2)[0]
				p.checkpoint()
				p.flip(reader, r.Pos+200)
				peers.stalled.Store(true)
				if err := read(impatient, p.stores[reader], r); !errors.Is(err, context.Canceled) {
					t.Fatalf("got %v, want the context's error", err)
				}
				resume()
				testutil.Must(t, read(ctx, p.stores[reader], r)) // giving up has not marked the message as lost
			})
		})
	}
}
