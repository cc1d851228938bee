package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
)

const (
	// maxCached is the share of a cold backlog that may have stayed in the page cache.
	maxCached = 0.1
	// A virtual machine hands memory that stays free for two seconds back to its host, and
	// its disk stands still meanwhile. So beside writers a backlog is evicted in steps, whose
	// memory the reader takes again at once, and they start handBack after any large eviction.
	evictStep = 16 << 20
	handBack  = 4 * time.Second
)

// A backlog is the first -backlog messages of a topic, so it is the same for every system.
type backlog struct {
	*site
	logEnd  int64 // the position after its last message
	inSteps bool  // a cold pass evicts what it has read as it goes
}

// fill adds count messages to l, and reads l back.
func (s *site) fill(ctx context.Context, l *ledger, batch int, count int64) error {
	sh := s.standard(l)
	if count > sh.count {
		return fmt.Errorf("%d more messages do not fit in -disk", count)
	}
	sh.batch, sh.inFlight, sh.count, sh.limit = batch, 2048, count, 10*patience
	if _, err := s.send(ctx, l, sh); err != nil {
		return err
	}
	return s.readBack(ctx, l)
}

// openBacklog uses the messages of the peak run as far as there are any. It leaves them synced and cached.
func (s *site) openBacklog(ctx context.Context) (b *backlog, err error) {
	if s.backlog == nil {
		if s.backlog, err = s.newTopic(ctx, bodySize, queues); err != nil {
			return nil, err
		}
	}
	// Refused sends leave the queues uneven.
	if short := s.backlogSize + queues*int64(len(s.backlog.unacked)) - s.backlog.acked(); short > 0 {
		if err := s.fill(ctx, s.backlog, 1, short); err != nil {
			return nil, err
		}
	}
	b = &backlog{site: s}
	return b, errors.Join(s.syncFiles(), b.read(ctx, func(r record.Record) { b.logEnd = max(b.logEnd, r.Pos()+int64(len(r))) }))
}

func (b *backlog) read(ctx context.Context, visit func(record.Record)) error {
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	return pull(ctx, b.leaderAddr(), b.backlog.topic, evenEnds(b.backlogSize), func(r record.Record) error {
		visit(r)
		return nil
	})
}

// passes reads the backlog again and again, until more says no. Only the reading is timed.
func (b *backlog) passes(ctx context.Context, cold bool, more func(spent time.Duration) bool) (figures, error) {
	f := figures{}
	var spent time.Duration
	for more(spent) {
		if cold {
			share, err := evict(b.members[b.leader], b.logEnd)
			if err != nil {
				return nil, err
			}
			if f[cachedShare] = max(f[cachedShare], share); share > maxCached {
				return nil, fmt.Errorf("%.0f%% of the log stayed in the page cache", 100*share)
			}
		}
		var messages float64
		var read [queues]int64 // the last position in each
		var evicted int64
		var evictErr error
		begin := time.Now()
		err := b.read(ctx, func(r record.Record) {
			messages++
			if read[r.QueueID()] = r.Pos(); b.inSteps && evictErr == nil && slices.Min(read[:]) > evicted+evictStep {
				evicted += evictStep
				_, evictErr = evict(b.members[b.leader], evicted)
			}
		})
		if err := errors.Join(err, evictErr); err != nil {
			return nil, err
		}
		spent += time.Since(begin)
		f[counted] += messages
	}
	f[rate], f[seconds] = f[counted]/spent.Seconds(), spent.Seconds()
	return f, nil
}

func drain(cold bool) func(context.Context, *site) (figures, error) {
	return func(ctx context.Context, s *site) (figures, error) {
		b, err := s.openBacklog(ctx)
		if err != nil {
			return nil, err
		}
		watching := s.watch()
		f, err := b.passes(ctx, cold, func(spent time.Duration) bool { return spent < s.runTime })
		used := figures{}
		if err := errors.Join(err, watching.stop(used, int64(f[counted]))); err != nil {
			return nil, err
		}
		if s.product == rocketMQ {
			f[jitShare] = used[jitShare]
		}
		if !cold { // or they would include the evictions
			f[serverCPU], f[generatorCPU] = used[serverCPU], used[generatorCPU]
		}
		return f, nil
	}
}

// writers measures acks at the offered rate, with or without a cold reader at full speed.
func writers(withReader bool) func(context.Context, *site) (figures, error) {
	return func(ctx context.Context, s *site) (figures, error) {
		b, err := s.openBacklog(ctx)
		if err != nil {
			return nil, err
		}
		l, err := s.newTopic(ctx, bodySize, queues)
		if err != nil {
			return nil, err
		}
		if b.inSteps = true; withReader {
			if _, err := evict(s.members[s.leader], b.logEnd); err != nil {
				return nil, err
			}
		}
		wait.Sleep(ctx, handBack)
		sh := s.paced(l)
		var read figures
		f, err := s.measure(ctx, l, func() (outcome, error) {
			var reader sync.WaitGroup
			var readErr error
			writing, stop := context.WithCancel(ctx)
			if withReader {
				reader.Go(func() { read, readErr = b.passes(ctx, true, func(time.Duration) bool { return writing.Err() == nil }) })
			}
			o, err := s.send(ctx, l, sh)
			stop()
			reader.Wait()
			return o, errors.Join(err, readErr)
		})
		if err != nil {
			return nil, err
		}
		if f[offered] = sh.rate; withReader {
			f[readRate], f[cachedShare] = read[rate], read[cachedShare]
		}
		return f, nil
	}
}
