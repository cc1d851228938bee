package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"dlnode/internal/broker"
	"dlnode/internal/client"
	"dlnode/internal/remoting"
)

const (
	// leaderLimit is how long a page waits to hear who is online, which only the leader knows.
	leaderLimit    = 2 * time.Second
	maxTopicsNamed = 10
)

type groupRow struct {
	Name        string   `json:"name"`
	Lag         int64    `json:"lag"`
	Topics      []string `json:"topics"`
	Consumers   *int     `json:"consumers"`
	DeadLetters *int64   `json:"deadLetters"`

	clientIDs []string
}

type progressRow struct {
	Topic     string `json:"topic"`
	ID        int32  `json:"id"`
	MaxOffset int64  `json:"maxOffset"`
	Offset    *int64 `json:"offset"`
	Lag       int64  `json:"lag"`
	LastTime  int64  `json:"lastTime"`
}

func (c *call) groups() (any, error) {
	lags := c.visitor.Lags()
	maps.DeleteFunc(lags, func(group string, _ map[string]int64) bool { return !c.matches(group) })
	return c.groupPage(lags, c.query.Get("start")), nil
}

// groupPage takes lags by group and topic, and puts the groups that are furthest behind first.
func (c *call) groupPage(lags map[string]map[string]int64, start string) page[groupRow] {
	var rows []groupRow
	for name, byTopic := range lags {
		row := groupRow{Name: name, Topics: []string{}}
		for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
			if row.Lag += byTopic[topic]; topic != broker.RetryTopic(name) && len(row.Topics) < maxTopicsNamed {
				row.Topics = append(row.Topics, topic)
			}
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(a, b groupRow) int { return cmp.Or(cmp.Compare(b.Lag, a.Lag), cmp.Compare(a.Name, b.Name)) })
	p := pageOf(rows, start)
	var asking sync.WaitGroup
	for i := range p.Rows {
		asking.Go(func() { c.completeGroup(&p.Rows[i]) })
	}
	asking.Wait()
	return p
}

// completeGroup adds what a row can do without, and leaves out what it is not told.
func (c *call) completeGroup(row *groupRow) {
	ctx, cancel := context.WithTimeout(c.ctx, leaderLimit)
	defer cancel()
	if topic := broker.DeadLetterTopic(row.Name); c.visitor.MayRead(topic) == nil {
		stats, err := c.node.TopicStats(ctx, topic)
		if err == nil || client.HasCode(err, remoting.TopicNotExist) {
			row.DeadLetters = new(int64)
		}
		for _, q := range stats {
			*row.DeadLetters += q.Value.MaxOffset - q.Value.MinOffset
		}
	}
	if _, _, led := c.opts.Store.Leader(); !led {
		return
	}
	if ids, err := c.node.Consumers(ctx, row.Name); err == nil {
		row.Consumers, row.clientIDs = new(len(ids)), ids
	}
}

func (c *call) group() (any, error) {
	name, err := c.groupName("name")
	if err != nil {
		return nil, err
	}
	progress, err := c.node.Progress(c.ctx, name, "")
	if err != nil {
		return nil, err
	}
	if len(progress) == 0 && c.visitor.Lags()[name] == nil {
		return nil, refuse(http.StatusNotFound, "group %s does not exist", name)
	}
	row := groupRow{Name: name}
	var queues []progressRow
	for _, q := range progress {
		if !c.visitor.Sees(q.Topic) {
			continue
		}
		p := q.Value
		r := progressRow{q.Topic, q.ID, p.MaxOffset, nil, p.LagFrom(p.Offset), p.LastTime}
		if !p.NoOffset {
			r.Offset = &p.Offset
		}
		queues, row.Lag = append(queues, r), row.Lag+r.Lag
	}
	c.completeGroup(&row)
	return struct {
		Group   groupRow          `json:"group"`
		Queues  page[progressRow] `json:"queues"`
		Clients page[string]      `json:"clients"`
	}{row, pageOf(queues, c.query.Get("start")), pageOf(row.clientIDs, c.query.Get("clients"))}, nil
}
