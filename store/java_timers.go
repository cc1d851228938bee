package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/javameta"
)

// A slave of a Java 5 master has its timer messages, but not the wheel that says which
// have fired. As a master it looks for their copies in the log, and makes a timer of
// its own of each that has none. That counts as a copy too, so a crash repeats nothing.
const (
	javaTimerTopic = javameta.TimerTopic
	// javaTimersTable has, under javaTimersKey, the offset in that topic below which none waits.
	javaTimersTable = "javaTimers"
	javaTimersKey   = "settled"
)

var javaTimers = cq.ID{Topic: javaTimerTopic}

// timerLikeness is what a timer message shares with its copies.
type timerLikeness struct {
	topic, uniqueKey string
	second, born     int64
	reconsumed       int32
	body             uint32
}

// recall names the timer that a message cancels, by its key with or without the topic.
type recall struct {
	key    string
	second int64
}

func settledJavaTimers(end int64) fsm.Change {
	return fsm.Change{Table: javaTimersTable, Key: javaTimersKey, Value: strconv.FormatInt(end, 10)}
}

// takeJavaTimers is for a master.
func (s *Store) takeJavaTimers() error {
	text, _ := s.fsm.Meta(javaTimersTable, javaTimersKey)
	settled, _ := strconv.ParseInt(text, 10, 64)
	if low, end := s.fsm.Offsets(javaTimers); max(low, settled) >= end {
		return nil
	}
	if err := s.mode.ConfirmLeader(s.ctx); err != nil { // the log may grow meanwhile
		return err
	}
	low, end := s.fsm.Offsets(javaTimers)
	first := make([]cq.Unit, 1)
	if n, err := s.fsm.Units(javaTimers, max(low, settled), first); n == 0 {
		return err
	}
	waiting, err := s.waitingJavaTimers(first[0].Pos)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(waiting, 256) {
		if err := s.repeatJavaTimers(some); err != nil {
			return err
		}
	}
	s.opts.Logger.Info("took over the Java broker's timer messages", "waiting", len(waiting))
	return s.commitMeta(s.ctx, []fsm.Change{settledJavaTimers(end)})
}

// waitingJavaTimers returns the positions of those, from one on, that have neither a copy nor a recall.
func (s *Store) waitingJavaTimers(from int64) ([]int64, error) {
	var search javaTimerSearch
	err := s.eachRecord(from, s.fsm.Applied(), func(r record.Record) error {
		search.visit(r)
		return context.Cause(s.ctx)
	})
	return search.waiting(), err
}

// javaTimerSearch follows the Java broker's timers through a log. The zero value is ready.
type javaTimerSearch struct {
	uncopied map[timerLikeness][]int64 // positions
	recalled map[recall]bool
}

func (t *javaTimerSearch) visit(r record.Record) {
	topic, tail := r.Tail()
	wheel := string(topic) == javaTimerTopic
	if !r.Queued() || !wheel && len(t.uncopied) == 0 || Properties(record.Text(tail)).Get(deferred.DueTime) == "" {
		return
	}
	if t.uncopied == nil {
		t.uncopied, t.recalled = map[timerLikeness][]int64{}, map[recall]bool{}
	}
	p := Properties(tail)
	like := timerLikeness{string(topic), strings.Clone(p.Get("UNIQ_KEY")), deferred.Due(r) / 1000, r.BornTime(), r.ReconsumeTimes(), checksum(r.Body())}
	if wheel || like.topic == deferred.TimerTopic {
		like.topic = strings.Clone(p.Get(deferred.RealTopic))
	}
	if strings.HasPrefix(like.topic, revivePrefix) { // the broker's own note
		return
	}
	if key := p.Get("TIMER_DEL_UNIQKEY"); wheel && key != "" {
		t.recalled[recall{strings.Clone(key), like.second}] = true
		return
	}
	twins := t.uncopied[like]
	if len(twins) > 0 && (!wheel || p.Get("TIMER_ROLL_TIMES") != "") { // the broker stores a distant one anew from time to time
		twins = twins[1:]
	}
	if wheel {
		twins = append(twins, r.Pos())
	}
	if t.uncopied[like] = twins; len(twins) == 0 {
		delete(t.uncopied, like)
	}
}

// waiting returns the positions, in order.
func (t *javaTimerSearch) waiting() []int64 {
	maps.DeleteFunc(t.uncopied, func(l timerLikeness, _ []int64) bool {
		return t.recalled[recall{l.uniqueKey, l.second}] || t.recalled[recall{l.topic + "+" + l.uniqueKey, l.second}]
	})
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(t.uncopied))...)))
}

// javaFiresAt returns when a timer of the Java broker's is delivered. It rounds the time down to a second, and fires at that second's end.
func javaFiresAt(due int64) int64 { return due - due%1000 + 999 }

// repeatJavaTimers stores the timers at some positions as the store's own, and waits.
func (s *Store) repeatJavaTimers(positions []int64) error {
	var puts sync.WaitGroup
	defer puts.Wait()
	outcomes := make([]error, len(positions))
	for i, pos := range positions {
		r := s.rawRecord(pos)
		if r == nil || r.CheckBody() != nil {
			return fmt.Errorf("the timer message at pos %d has expired or is damaged", pos)
		}
		m := decode(r)
		m.Properties = Properties(strings.TrimRight(string(m.Properties), "\x00"))
		restore(&m, javaTimerTopic)
		m.Properties = m.Properties.Without(deferred.RealTopic).Without(deferred.RealQueue)
		m.DeliverAt = time.UnixMilli(javaFiresAt(deferred.Due(r)))
		if at := m; s.prepare(&at, false) == nil {
			m = at
		} else {
			s.opts.Logger.Warn("a timer message of the Java broker's cannot wait here, and is delivered now", "pos", pos)
		}
		for {
			puts.Add(1)
			err := s.append(s.appendRecord(nil, &m), func(stamped []byte, err error) {
				if len(stamped) == 0 { // otherwise it is in the log
					outcomes[i] = err
				}
				puts.Done()
			})
			if err == nil {
				break
			}
			if puts.Done(); !errors.Is(err, ErrBusy) || !wait.Sleep(s.ctx, delayPoll) {
				return err
			}
		}
	}
	puts.Wait()
	return cmp.Or(outcomes...)
}
