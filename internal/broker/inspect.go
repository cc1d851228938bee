package broker

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

type queue struct {
	topic string
	id    int32
}

func (f *fields) queue() queue { return queue{f.topic("topic"), f.queueID()} }

type search struct {
	queue
	time  time.Time
	upper bool // the last message at or before the time, not the first at or after it
}

func parseSearch(f *fields) search {
	s := search{queue: f.queue(), time: time.UnixMilli(min(f.int64("timestamp"), math.MaxInt64-1))}
	boundary := f.req.Get("boundaryType")
	if s.upper = strings.EqualFold(boundary, "upper"); !s.upper && boundary != "" && !strings.EqualFold(boundary, "lower") {
		f.check(fmt.Errorf("field boundaryType is %.40q: want lower or upper", boundary))
	}
	return s
}

func (b *Broker) searchOffset(s search) (*remoting.Command, error) {
	if !s.upper {
		offset, err := b.replicas.OffsetByTime(b.serving, s.topic, s.id, s.time)
		return offsetResponse(offset), err
	}
	after, err := b.replicas.OffsetByTime(b.serving, s.topic, s.id, s.time.Add(time.Millisecond))
	low, _ := b.replicas.Bounds(s.topic, s.id)
	return offsetResponse(max(after-1, low)), err
}

// storeTime returns when a message was stored, in milliseconds, or absent if the queue has none there.
func (b *Broker) storeTime(q queue, offset, absent int64) (int64, error) {
	at, err := b.store.Locate(q.topic, q.id, offset)
	if errors.Is(err, store.ErrNotFound) {
		return absent, nil
	}
	return at.StoreTime.UnixMilli(), err
}

func (b *Broker) earliestTime(q queue) (*remoting.Command, error) {
	low, _ := b.store.Offsets(q.topic, q.id)
	ms, err := b.storeTime(q, low, -1)
	resp := new(remoting.Command)
	resp.AddInt("timestamp", ms)
	return resp, err
}

// queueStats is RocketMQ's TopicOffset.
type queueStats struct {
	LastTime  int64 `json:"lastUpdateTimestamp"`
	MaxOffset int64 `json:"maxOffset"`
	MinOffset int64 `json:"minOffset"`
}

func (b *Broker) topicStats(name string) (*remoting.Command, error) {
	t, err := b.topic(name)
	if err != nil {
		return nil, err
	}
	var entries []remoting.QueueEntry[queueStats]
	for id := range t.queues() {
		var s queueStats
		s.MinOffset, s.MaxOffset = b.replicas.Bounds(name, id)
		if s.LastTime, err = b.storeTime(queue{name, id}, s.MaxOffset-1, 0); err != nil {
			return nil, err
		}
		entries = append(entries, entry(b, name, id, s))
	}
	return offsetTable("", entries)
}

// runtimeInfo adds to the store's figures those that RocketMQ's tools expect of a broker.
func (b *Broker) runtimeInfo(nothing) (*remoting.Command, error) {
	info := b.store.RuntimeInfo()
	info["brokerVersion"], info["brokerVersionDesc"] = "409", "V4_9_8" // the protocol that it speaks
	info["brokerActive"] = fmt.Sprint(b.leader().local)
	info["duplicatesSuppressed"] = fmt.Sprint(b.repeats.suppressed.Load())
	info["startAcceptSendRequestTimeStamp"] = "0"
	// No request waits for a pool of threads, but the tools fail without these.
	for _, pool := range []string{"send", "pull", "query"} {
		for _, figure := range []string{"Size", "Capacity", "HeadWaitTimeMills"} {
			info[pool+"ThreadPoolQueue"+figure] = "0"
		}
	}
	return &remoting.Command{Body: toJSON(map[string]any{"table": info})}, nil
}

// deleteExpiredLog acts on this node alone, as retention does.
func (b *Broker) deleteExpiredLog(nothing) (*remoting.Command, error) {
	n, err := b.store.DeleteExpired(b.serving)
	return countResponse(n), err
}
