package broker

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// spans are what RocketMQ's statistics are taken over.
var spans = [...]struct {
	name   string
	length time.Duration
}{{"statsMinute", time.Minute}, {"statsHour", time.Hour}, {"statsDay", 24 * time.Hour}}

// samplesPerSpan is low because a sample has every topic's and group's counters.
const samplesPerSpan = 4

// rates remembers the store's counters at a few moments within each span.
type rates struct {
	mu      sync.Mutex
	samples [len(spans)][]*sample // oldest first
}

type sample struct {
	at time.Time
	store.Stats
}

func (b *Broker) sample() *sample { return &sample{time.Now(), b.store.Stats()} }

func (r *rates) add(s *sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, kept := range r.samples {
		if len(kept) == 0 || s.at.Sub(kept[len(kept)-1].at) >= spans[i].length/samplesPerSpan {
			r.samples[i] = append(slices.Delete(kept, 0, max(len(kept)+1-samplesPerSpan, 0)), s)
		}
	}
}

// oldest returns a sample from up to a span ago: at least three quarters of it, once the node has run that long.
func (r *rates) oldest(span int) *sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.samples[span][0]
}

func (b *Broker) sampleLoop() {
	for wait.Sleep(b.ctx, spans[0].length/samplesPerSpan) {
		b.rates.add(b.sample())
	}
}

// A tally is the messages and bytes that a sample has of some topics or groups.
type tally struct {
	messages, bytes int64
	found           bool
}

func (s *sample) puts(match func(topic string) bool) (t tally) {
	for _, c := range s.Topics {
		if match(c.Topic) {
			t = tally{t.messages + c.Messages, t.bytes + c.Bytes, true}
		}
	}
	return t
}

func (s *sample) gets(match func(group, topic string) bool) (t tally) {
	for _, c := range s.Groups {
		if match(c.Group, c.Topic) {
			t = tally{t.messages + c.Messages, t.bytes + c.Bytes, true}
		}
	}
	return t
}

func (s *sample) perSecond(n int64, since *sample) float64 {
	return float64(n) / max(s.at.Sub(since.at).Seconds(), 1)
}

// consumeRate is the messages a second that a group has lately pulled from this node.
func (b *Broker) consumeRate(group string, topics map[string]bool) float64 {
	match := func(g, topic string) bool { return g == group && topics[topic] }
	then, now := b.rates.oldest(0), b.sample()
	return now.perSecond(max(now.gets(match).messages-then.gets(match).messages, 0), then)
}

type statsQuery struct{ name, key string }

func parseStatsQuery(f *fields) statsQuery {
	return statsQuery{f.text("statsName"), f.text("statsKey")}
}

func (b *Broker) tally(q statsQuery, s *sample) tally {
	switch q.name {
	case "TOPIC_PUT_NUMS", "TOPIC_PUT_SIZE":
		return s.puts(func(topic string) bool { return topic == q.key })
	case "GROUP_GET_NUMS", "GROUP_GET_SIZE":
		topic, group, _ := strings.Cut(q.key, "@")
		return s.gets(func(g, t string) bool { return g == group && t == topic })
	case "BROKER_PUT_NUMS":
		return s.puts(func(string) bool { return q.key == b.opts.ClusterName })
	case "BROKER_GET_NUMS":
		return s.gets(func(_, _ string) bool { return q.key == b.opts.ClusterName })
	}
	return tally{}
}

// viewStats counts what this node has stored or served.
func (b *Broker) viewStats(q statsQuery) (*remoting.Command, error) {
	now := b.sample()
	total := b.tally(q, now)
	if !total.found {
		return nil, fmt.Errorf("this node has no statistics %.40q of %.300q", q.name, q.key)
	}
	body := map[string]any{}
	for i, span := range spans {
		then := b.rates.oldest(i)
		before := b.tally(q, then)
		messages := max(total.messages-before.messages, 0)
		sum := messages
		if strings.HasSuffix(q.name, "_SIZE") {
			sum = max(total.bytes-before.bytes, 0)
		}
		body[span.name] = map[string]any{"sum": sum, "tps": now.perSecond(sum, then), "avgpt": float64(sum) / float64(max(messages, 1))}
	}
	return &remoting.Command{Body: toJSON(body)}, nil
}
