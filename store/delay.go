package store

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/fault"
	"dlnode/internal/base/pending"
	"dlnode/internal/base/record"
	"dlnode/internal/base/wait"
)

const (
	// ScheduleTopic is where a message with a DELAY property waits, in the
	// queue of its level: level 1 is queue 0. It can be read, but not put to.
	ScheduleTopic = fsm.ScheduleTopic

	defaultDelayLevels = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h"
	maxDelayLevels     = 64
	// delayPoll is how soon a new message, or a new leader, is noticed. A
	// message that has been noticed is delivered on time.
	delayPoll = 100 * time.Millisecond
	// One round takes at most this much from each level.
	roundMessages = 256
	roundBytes    = 512 << 10
)

// ParseDelayLevels reads a messageDelayLevel value, such as "1s 5s 1m 2h 1d".
func ParseDelayLevels(text string) ([]time.Duration, error) {
	units := map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}
	var levels []time.Duration
	for _, word := range strings.Fields(strings.ToLower(text)) {
		n, err := strconv.ParseUint(word[:len(word)-1], 10, 32)
		unit := units[word[len(word)-1]]
		if err != nil || n == 0 || unit == 0 || time.Duration(n) > math.MaxInt64/unit {
			return nil, fmt.Errorf("delay %.40q: want a positive number and s, m, h or d", word)
		}
		levels = append(levels, time.Duration(n)*unit)
	}
	return levels, checkDelayLevels(levels)
}

func checkDelayLevels(levels []time.Duration) error {
	err := inRange("levels in messageDelayLevel", len(levels), 1, maxDelayLevels)
	for _, level := range levels {
		err = errors.Join(err, inRange("a delay in messageDelayLevel", level, time.Millisecond, 3650*24*time.Hour))
	}
	return err
}

// delayLevel returns the level that a message asks for, or 0.
func delayLevel(m *Message) (int, error) {
	if !strings.Contains(string(m.Properties), "DELAY"+record.NameEnd) {
		return 0, nil
	}
	// A consumed message may be put again. Its mark must not pass for a delivery.
	m.Properties = m.Properties.Without(fsm.DeliveryProperty)
	text := m.Properties.Get("DELAY")
	if state := m.SysFlag & record.TransactionMask; text == "" || state == record.Prepared || state == record.RolledBack {
		return 0, nil
	}
	level, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("DELAY is %.40q: want a level", text)
	}
	return int(max(level, 0)), nil
}

// delayMark is the mark for the delivery of a message that waits on ScheduleTopic.
func delayMark(m *Message) string {
	return fsm.DeliveryProperty + record.NameEnd + fsm.DeliveryMark(m.QueueID, m.QueueOffset) + record.ValueEnd
}

// oldestDelayed is the position of the oldest delayed message that still waits.
func (s *Store) oldestDelayed() int64 {
	held := int64(math.MaxInt64)
	for queue := range int32(maxDelayLevels) {
		if from, to := s.fsm.Undelivered(queue); from < to {
			var unit [1]cq.Unit
			if n, _ := s.fsm.Units(cq.ID{Topic: ScheduleTopic, Queue: queue}, from, unit[:]); n == 0 {
				return 0
			}
			held = min(held, unit[0].Pos)
		}
	}
	return held
}

// courier delivers delayed or timed messages while its node takes writes. It keeps
// no progress of its own: the fsm has that, and voids a delivery out of turn.
type courier struct {
	s      *Store
	levels [maxDelayLevels]level
	writes writeGroup
}

// level is what the courier remembers of one queue.
type level struct {
	// head and due spare reading the next message again and again.
	head int64
	due  time.Time
	// A clock that was once ahead leaves store times in the future, since they
	// never go back. No message need wait longer than from when it was first seen.
	sightings []sighting
}

// sighting says that a queue reached an offset at or before a time.
type sighting struct {
	end int64
	at  time.Time
}

// sight notes the offsets that wait now. It keeps about a hundred sightings.
func (l *level) sight(from, to int64, delay time.Duration) {
	l.sightings = slices.DeleteFunc(l.sightings, func(s sighting) bool { return s.end <= from || s.end > to })
	if n := len(l.sightings); from < to && (n == 0 || l.sightings[n-1].end < to && time.Since(l.sightings[n-1].at) > delay/100) {
		l.sightings = append(l.sightings, sighting{to, fault.Now()})
	}
}

// storedBy returns a time by which the message was certainly stored.
func (l *level) storedBy(m *Message) time.Time {
	stored := m.StoreTime.Add(time.Millisecond) // it was rounded down
	for _, s := range l.sightings {
		if m.QueueOffset < s.end && s.at.Before(stored) {
			return s.at
		}
	}
	return stored
}

func (s *Store) deliverDelayed() {
	s.wg.Go(func() { s.runCourier("timed", (*courier).deliverTimers) })
	s.runCourier("delayed", (*courier).deliverLevels)
}

// runCourier makes round after round. Each returns when the next is due.
func (s *Store) runCourier(what string, round func(c *courier, now time.Time) time.Time) {
	c, complaint := &courier{s: s}, ""
	for pause := time.Duration(0); wait.Sleep(s.ctx, pause); {
		pause = delayPoll
		// Deliveries that are stored but not applied yet would only be made again, and voided.
		if _, self, err := s.WaitLeader(s.ctx); !self || err != nil || s.fsm.Applied() < c.writes.upTo && s.log.End() >= c.writes.upTo {
			continue
		}
		next := round(c, fault.Now())
		if err := c.writes.wait(); err == nil {
			complaint, pause = "", min(next.Sub(fault.Now()), delayPoll)
		} else if text := err.Error(); text != complaint && !errors.Is(err, ErrNotLeader) && s.ctx.Err() == nil {
			complaint = text
			s.opts.Logger.Warn(what+" messages are held up", "error", err)
		}
	}
}

// send delivers a message that has waited, with its mark and some more properties. It does
// not go through put: a disk past its watermark must not hold up what holds up retention.
func (c *courier) send(m *Message, mark string, more Properties) bool {
	c.s.destinations.settling.RLock()
	defer c.s.destinations.settling.RUnlock()
	c.s.destinations.route(m)
	c.s.putMark(m, mark, more)
	return c.writes.add(func(done pending.Done) error { return c.s.append(c.s.appendRecord(nil, m), done) })
}

func (c *courier) deliverLevels(now time.Time) time.Time {
	next := now.Add(delayPoll)
	for queue := range int32(maxDelayLevels) {
		due, err := c.deliverLevel(queue, now)
		if c.writes.note(nil, err); !due.IsZero() && due.Before(next) {
			next = due
		}
	}
	return next
}

// deliverLevel sends what is due. It returns when there is more to do, or zero if nothing waits.
func (c *courier) deliverLevel(queue int32, now time.Time) (time.Time, error) {
	s, l := c.s, &c.levels[queue]
	from, to := s.fsm.Undelivered(queue)
	if l.sight(from, to, s.fsm.Delay(queue)); from >= to {
		return time.Time{}, nil
	}
	if l.head == from && l.due.After(now) {
		return l.due, nil
	}
	id, units := cq.ID{Topic: ScheduleTopic, Queue: queue}, make([]cq.Unit, min(to-from, roundMessages))
	n, err := s.fsm.Units(id, from, units)
	size := 0
	for i, unit := range units[:n] {
		_, r, err := s.readUnit(nil, id, from+int64(i), unit)
		if err != nil {
			return time.Time{}, errors.Join(err, s.fsm.CheckQueue(id))
		}
		m := decode(r)
		if due := l.storedBy(&m).Add(s.fsm.Delay(queue)); due.After(now) {
			if i == 0 { // which has a sighting
				l.head, l.due = from, due
			}
			return due, nil
		}
		if size += len(r); !c.send(&m, delayMark(&m), Properties("").With("DELAY", strconv.Itoa(int(queue)+1))) || size > roundBytes {
			break
		}
	}
	return now, err
}
