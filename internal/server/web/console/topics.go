package console

import (
	"slices"
	"strings"

	"dlnode/internal/base/record"
	"dlnode/internal/broker"
)

type topicRow struct {
	Name     string `json:"name"`
	Queues   int    `json:"queues"`
	Perm     int32  `json:"perm"`
	Messages int64  `json:"messages"`
	LastTime int64  `json:"lastTime"`
}

type queueRow struct {
	ID        int32 `json:"id"`
	MinOffset int64 `json:"minOffset"`
	MaxOffset int64 `json:"maxOffset"`
	LastTime  int64 `json:"lastTime"`
}

// topics lists one kind of topic: the users', the system's, or those of dead letters.
func (c *call) topics() (any, error) {
	kind := c.query.Get("kind")
	names := slices.DeleteFunc(c.visitor.Topics(), func(name string) bool {
		if kind == "dead" {
			group, dead := strings.CutPrefix(name, record.DeadLetterPrefix)
			return !dead || !c.matches(group)
		}
		return c.opts.Broker.IsSystemTopic(name) != (kind == "system") || !c.matches(name)
	})
	return describe(pageOf(names, c.query.Get("start")), func(name string) (topicRow, error) {
		row, _, err := c.describeTopic(name)
		return row, err
	})
}

func (c *call) describeTopic(name string) (row topicRow, queues []queueRow, err error) {
	settings, err := broker.Ask(c.ctx, c.visitor, broker.GetTopic, name)
	if err != nil {
		return row, nil, err
	}
	stats, err := broker.Ask(c.ctx, c.visitor, broker.GetTopicStats, name)
	row = topicRow{Name: name, Queues: len(stats), Perm: settings.Perm}
	for id, q := range stats {
		row.Messages += q.MaxOffset - q.MinOffset
		row.LastTime = max(row.LastTime, q.LastTime)
		queues = append(queues, queueRow{int32(id), q.MinOffset, q.MaxOffset, q.LastTime})
	}
	return row, queues, err
}

func (c *call) topic() (any, error) {
	name, err := c.topicName("name")
	if err != nil {
		return nil, err
	}
	row, queues, err := c.describeTopic(name)
	if err != nil {
		return nil, err
	}
	readers := map[string]map[string]int64{}
	for group, lags := range c.visitor.Lags() {
		if lag, reads := lags[name]; reads {
			readers[group] = map[string]int64{name: lag}
		}
	}
	return struct {
		Topic  topicRow       `json:"topic"`
		Queues page[queueRow] `json:"queues"`
		Groups page[groupRow] `json:"groups"`
	}{row, pageOf(queues, c.query.Get("start")), c.groupPage(readers, c.query.Get("groups"))}, nil
}
