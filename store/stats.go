package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dlnode/internal/base/meter"
)

// maxStatsEntries bounds each table of statistics, since clients choose the names.
const maxStatsEntries = 100_000

// Stats count what this node has done since Open.
type Stats struct {
	Topics []TopicStats
	Groups []GroupStats
}

// TopicStats count the acknowledged puts to a topic.
type TopicStats struct {
	Topic           string
	Messages, Bytes int64
}

// GroupStats count what Gets that named a group have returned from a topic.
type GroupStats struct {
	Group, Topic    string
	Messages, Bytes int64
	// LagBytes and LagTime are how far behind the log's end the last message was when it was read.
	LagBytes int64
	LagTime  time.Duration
}

type counters struct {
	messages, bytes   atomic.Int64
	lagBytes, lagTime atomic.Int64
}

// counterTable holds counters by group and topic. The group is empty for puts.
type counterTable struct {
	mu      sync.RWMutex
	entries map[[2]string]*counters
}

// of returns counters that are thrown away if the table is full.
func (t *counterTable) of(group, topic string) *counters {
	t.mu.RLock()
	c := t.entries[[2]string{group, topic}]
	t.mu.RUnlock()
	if c != nil {
		return c
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	key := [2]string{strings.Clone(group), strings.Clone(topic)}
	if c = t.entries[key]; c == nil {
		if c = new(counters); t.entries == nil {
			t.entries = map[[2]string]*counters{key: c}
		} else if len(t.entries) < maxStatsEntries {
			t.entries[key] = c
		}
	}
	return c
}

func (t *counterTable) forget(topic string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.entries, func(key [2]string, _ *counters) bool { return key[1] == topic })
}

func (t *counterTable) list() (all []GroupStats) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key, c := range t.entries {
		all = append(all, GroupStats{key[0], key[1], c.messages.Load(), c.bytes.Load(), c.lagBytes.Load(), time.Duration(c.lagTime.Load())})
	}
	slices.SortFunc(all, func(a, b GroupStats) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic)) })
	return all
}

// total names one of the counters that rates are taken of.
type total int

const (
	messagesPut total = iota
	getsFound
	getsMissed
	messagesGot
	totalKinds
)

type stats struct {
	opened     time.Time
	puts, gets counterTable

	totals                 [totalKinds]atomic.Int64
	bytesPut, putsFailed   atomic.Int64
	messagesOut, bytesOut  atomic.Int64 // for groups
	putTimes               meter.Histogram
	slowestPut, slowestGet atomic.Int64 // milliseconds
	history                history
}

func raise(highest *atomic.Int64, value int64) {
	for old := highest.Load(); value > old && !highest.CompareAndSwap(old, value); old = highest.Load() {
	}
}

// putCall follows one put from its start to its outcome.
type putCall struct {
	stats           *stats
	began           time.Duration // since opened
	topic           *counters
	messages, bytes int64
}

func (st *stats) beginPut() putCall { return putCall{stats: st, began: time.Since(st.opened)} }

func (c *putCall) describe(topic string, messages, bytes int) {
	c.topic, c.messages, c.bytes = c.stats.puts.of("", topic), int64(messages), int64(bytes)
}

func (c *putCall) end(err error) {
	st := c.stats
	if st == nil {
		return // it never began
	}
	if err != nil {
		st.putsFailed.Add(1)
		return
	}
	c.topic.messages.Add(c.messages)
	c.topic.bytes.Add(c.bytes)
	st.totals[messagesPut].Add(c.messages)
	st.bytesPut.Add(c.bytes)
	took := time.Since(st.opened) - c.began
	st.putTimes.Observe(took)
	raise(&st.slowestPut, took.Milliseconds())
}

// countGet is given the newest message of the result, if it has any.
func (s *Store) countGet(req *GetRequest, res *GetResult, began time.Time, last stamp) {
	st, now := &s.stats, time.Now()
	raise(&st.slowestGet, now.Sub(began).Milliseconds())
	if res.Count == 0 {
		st.totals[getsMissed].Add(1)
		return
	}
	st.totals[getsFound].Add(1)
	st.totals[messagesGot].Add(int64(res.Count))
	if req.Group == "" {
		return
	}
	st.messagesOut.Add(int64(res.Count))
	st.bytesOut.Add(int64(len(res.Records)))
	c := st.gets.of(req.Group, req.Topic)
	c.messages.Add(int64(res.Count))
	c.bytes.Add(int64(len(res.Records)))
	if !s.opts.Read.NoLagStats {
		c.lagBytes.Store(max(s.fsm.Applied()-last.pos, 0))
		c.lagTime.Store(int64(max(now.Sub(time.UnixMilli(last.storeTime)), 0)))
	}
}

// Stats returns the counters, sorted by name. Each list has at most 100,000 entries.
func (s *Store) Stats() Stats {
	all := Stats{Groups: s.stats.gets.list()}
	for _, c := range s.stats.puts.list() {
		all.Topics = append(all.Topics, TopicStats{c.Topic, c.Messages, c.Bytes})
	}
	return all
}
