package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/internal/broker/replicas"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// commitMemory is how long a connection counts as a group's consumer after it
// has committed an offset. Stock clients commit every 5 s, but after a restart
// take up to 30 s to send a heartbeat.
const commitMemory = 10 * time.Second

// allOffsets yields this replica's consumer offsets, in no order.
func (b *Broker) allOffsets() iter.Seq2[queueOfGroup, int64] {
	return b.offsetsOf(func(string) bool { return true })
}

// offsetsOf is allOffsets for the groups that wanted picks. It decodes no other.
func (b *Broker) offsetsOf(wanted func(group string) bool) iter.Seq2[queueOfGroup, int64] {
	return func(yield func(queueOfGroup, int64) bool) {
		for key, text := range b.store.MetaTable(offsetsTable) {
			if group, _, _ := strings.Cut(key, "/"); !wanted(group) {
				continue
			}
			q, err := parseOffsetKey(key)
			var v storedOffset
			if err != nil || json.Unmarshal([]byte(text), &v) != nil {
				continue // a query for it reports the error
			}
			if !yield(q, v.Offset) {
				return
			}
		}
	}
}

// forgetReaders returns the changes that delete all that is kept of some groups' reading of some topics.
func (b *Broker) forgetReaders(match func(group, topic string) bool) (changes []store.MetaChange) {
	for _, table := range []string{offsetsTable, historyTable} {
		for key := range b.store.MetaTable(table) {
			if q, err := parseOffsetKey(key); err == nil && match(q.group, q.topic) {
				changes = append(changes, store.MetaChange{Table: table, Key: key, Delete: true})
			}
		}
	}
	for group := range b.store.MetaTable(subscriptionsTable) {
		old := b.logged.get(group)
		if r := old.Without(func(topic string) bool { return match(group, topic) }); len(r.Topics) < len(old.Topics) {
			changes = append(changes, store.MetaChange{Table: subscriptionsTable, Key: group, Value: r.Encode()})
			b.offsets.subscriptions.review(group)
		}
	}
	return changes
}

// groupProgress is RocketMQ's OffsetWrapper, and three members of dlnode's own.
type groupProgress struct {
	MaxOffset int64 `json:"brokerOffset"`
	Offset    int64 `json:"consumerOffset"`
	LastTime  int64 `json:"lastTimestamp"` // of the message before Offset
	MinOffset int64 `json:"minOffset"`
	Lag       int64 `json:"lag"`
	NoOffset  bool  `json:"noOffset,omitempty"`
	Pulled    int64 `json:"pullOffset"` // 5.x tools show what lies between it and Offset as in flight
}

type groupAndTopic struct{ group, topic string }

func parseConsumeStats(f *fields) groupAndTopic {
	args := groupAndTopic{group: f.group()}
	if f.req.Get("topic") != "" {
		args.topic = f.topic("topic")
	}
	return args
}

// consumeStats covers one topic, or all that the group reads.
func (b *Broker) consumeStats(args groupAndTopic) (*remoting.Command, error) {
	r := b.readProgress(func(group string) bool { return group == args.group })
	names := r.known[args.group]
	if args.topic != "" {
		names = map[string]bool{args.topic: true}
	}
	var entries []remoting.QueueEntry[groupProgress]
	for _, name := range slices.Sorted(maps.Keys(names)) {
		for _, l := range r.backlogs(args.group, name) {
			q := queueOfGroup{args.group, name, l.Queue}
			offset, ok, err := b.storedOffset(q.key()) // which on a slave may be ahead of the log's
			if err != nil {
				return nil, err
			}
			l = b.backlogFrom(q, offset)
			p := groupProgress{MaxOffset: l.End, Offset: offset, Pulled: offset, NoOffset: !ok, Lag: l.Lag()}
			p.MinOffset, _ = b.replicas.Bounds(name, l.Queue)
			if p.LastTime, err = b.storeTime(queue{name, l.Queue}, offset-1, 0); err != nil {
				return nil, err
			}
			entries = append(entries, entry(b, name, l.Queue, p))
		}
	}
	return offsetTable(fmt.Sprintf(`"consumeTps":%.2f,`, b.consumeRate(args.group, names)), entries)
}

// recentCommits is when a connection last committed an offset for each group.
type recentCommits struct {
	mu sync.Mutex
	at map[string]time.Time
}

func (r *recentCommits) note(group string) {
	const maxGroups = 1024
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.at == nil || len(r.at) >= maxGroups {
		r.at = map[string]time.Time{}
	}
	if CheckGroup(group) == nil && now.Sub(r.at[group]) > time.Second {
		r.at[strings.Clone(group)] = now
	}
}

func (r *recentCommits) has(group string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.at[group]) < commitMemory
}

// checkOffline refuses a change to a group's offsets that its consumers would undo.
func (c *conn) checkOffline(group string) error {
	const why = "they would write their own offsets back; stop them first"
	if ids := c.b.groups.clientIDs(group); len(ids) > 0 {
		return refuse(remoting.SystemError, "group %s has consumers online (%d, such as %q): %s", group, len(ids), ids[0], why)
	}
	if c.othersCommit(group) {
		return refuse(remoting.SystemError, "group %s has consumers online (a client has committed for it in the last %v and is still connected): %s",
			group, commitMemory, why)
	}
	return nil
}

func (c *conn) othersCommit(group string) bool {
	return slices.ContainsFunc(c.b.connections(), func(other *conn) bool {
		return other != c && other.ctx.Err() == nil && other.commits.has(group)
	})
}

type reset struct {
	groupAndTopic
	id        int32 // or -1 for all
	offset    int64 // or -1 to go by timestamp
	timestamp int64 // -1 is the queue's end
	forwards  bool  // offsets may also move ahead
	preview   bool
}

func parseReset(f *fields) reset {
	r := reset{
		groupAndTopic: groupAndTopic{f.text("group"), f.topic("topic")},
		id:            f.int32Or("queueId", -1),
		offset:        f.int64Or("offset", -1),
		forwards:      f.bool("isForce"),
		preview:       f.req.Code == remoting.PreviewReset,
	}
	f.check(CheckGroup(r.group))
	if r.offset == -1 {
		r.timestamp = f.intIn("timestamp", -1, math.MaxInt64)
	}
	if r.id < -1 || r.offset < -1 {
		f.check(fmt.Errorf("queueId is %d and offset %d: want 0 or more, or -1 for none", r.id, r.offset))
	}
	return r
}

// resetOffsets answers with the new offsets. A preview stores nothing.
func (c *conn) resetOffsets(r reset) (resp *remoting.Command, err error) {
	b := c.b
	// A consumer that joins after the check asks for its offset after the change.
	b.offsets.exclusively(func() {
		var entries []remoting.QueueEntry[int64]
		if entries, err = b.planReset(r); err != nil {
			return
		}
		if resp, err = offsetTable("", entries); err != nil || r.preview {
			return
		}
		online := b.groups.sharesQueues(r.group) || c.othersCommit(r.group)
		// mqadmin asks under each broker name in the route. A second notice would
		// make consumers start twice, and can hang the threads of Java 5.x.
		if online && !slices.ContainsFunc(entries, func(e remoting.QueueEntry[int64]) bool {
			p := b.pendingReset(queueOfGroup{r.group, r.topic, e.ID}.key())
			return p.Reset == 0 || p.Offset != e.Value
		}) {
			return
		}
		var changes []store.MetaChange
		for _, e := range entries {
			changes = append(changes, b.resetChangeIf(queueOfGroup{r.group, r.topic, e.ID}, e.Value, online))
		}
		if online {
			changes = append(changes, b.lastResetChange())
		}
		if err = b.updateMeta(b.ctx, changes); err == nil {
			b.log.Info("reset a group's offsets", "group", r.group, "topic", r.topic, "queues", len(entries), "online", online)
			b.announceReset(r, resp.Body)
		}
	})
	return resp, err
}

func (b *Broker) planReset(r reset) (entries []remoting.QueueEntry[int64], err error) {
	t, err := b.topic(r.topic)
	if err == nil {
		err = t.checkQueue(r.topic, r.id)
	}
	if err != nil {
		return nil, err
	}
	_, known := b.store.Meta(groupsTable, r.group)
	for id := range t.queues() {
		q := queueOfGroup{r.group, r.topic, id}
		old, stored, _ := b.storedOffset(q.key()) // one that cannot be read is replaced
		if known = known || stored; r.id != -1 && r.id != id {
			continue
		}
		offset, err := b.resetTarget(r, id)
		if err != nil {
			return nil, err
		}
		if stored && !r.forwards {
			offset = min(offset, old)
		}
		entries = append(entries, entry(b, r.topic, id, offset))
	}
	if !known {
		return nil, refuse(remoting.GroupNotExist, "group %s does not exist", r.group)
	}
	return entries, nil
}

func (b *Broker) resetTarget(r reset, id int32) (int64, error) {
	low, high := b.replicas.Bounds(r.topic, id)
	switch {
	case r.offset == -1 && r.timestamp == -1:
		return high, nil
	case r.offset == -1:
		offset, err := b.replicas.OffsetByTime(b.serving, r.topic, id, time.UnixMilli(r.timestamp))
		if errors.Is(err, store.ErrCorrupt) || errors.Is(err, replicas.ErrAway) {
			err = refuse(remoting.SystemError, "%v", err)
		}
		return offset, err
	case r.offset < low || r.offset > high:
		return 0, refuse(remoting.SystemError, "offset %d: queue %d of topic %s takes %d to %d", r.offset, id, r.topic, low, high)
	}
	return r.offset, nil
}
