package broker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	maxClientID  = 255
	maxGroupName = 255
	// maxHeartbeat bounds a heartbeat's body, which stays in memory.
	maxHeartbeat = 1 << 20
	// maxClientGroups bounds a client's consumer groups, and its producer groups.
	maxClientGroups  = 4096
	maxSubscriptions = 16384
	// entryCost is the memory that one of those takes beside its text.
	entryCost = 512
	// redialPause separates a follower's attempts to make an idle client known to the leader.
	redialPause = 5 * time.Second
	// newFilterWait is how long a heartbeat waits for its filter to be stored. Clients give it 3 s.
	newFilterWait = time.Second
)

// heartbeatBody is the part of a heartbeat that the broker uses.
type heartbeatBody struct {
	ClientID  string         `json:"clientID"`
	Consumers []consumerData `json:"consumerDataSet"`
	Producers []producerData `json:"producerDataSet,omitempty"`
	Abridged  bool           `json:"withoutSub,omitempty"` // see errAbridged
	// Sender is dlnode's own. A follower says in it what the client's frame said.
	Sender *remoting.Sender `json:"sender,omitempty"`
}

type producerData struct {
	Group string `json:"groupName"`
}

type consumerData struct {
	Group         string         `json:"groupName"`
	Type          string         `json:"consumeType,omitempty"`
	Model         string         `json:"messageModel,omitempty"`
	From          string         `json:"consumeFromWhere,omitempty"`
	Subscriptions []subscription `json:"subscriptionDataSet,omitempty"`
}

type subscription struct {
	Topic       string `json:"topic"`
	Expression  string `json:"subString,omitempty"`
	Type        string `json:"expressionType,omitempty"`
	Version     int64  `json:"subVersion,omitempty"`
	ClassFilter bool   `json:"classFilterMode,omitempty"`
}

// membership is what a connection's last heartbeat said. It is never changed, only replaced.
type membership struct {
	clientID string
	groups   map[string]*consumer
	// producing has the producer groups, sorted.
	producing []string
	sender    remoting.Sender
	encoding  remoting.Encoding
	at        time.Time
	cost      int64 // in bytes
}

type consumer struct {
	data    consumerData
	filters map[string]topicFilter
}

func (c *consumer) broadcasts() bool { return c.data.Model == "BROADCASTING" }

func parseHeartbeat(body []byte) (*membership, error) {
	if len(body) > maxHeartbeat {
		return nil, fmt.Errorf("heartbeat of %d bytes: want at most %d", len(body), maxHeartbeat)
	}
	var hb heartbeatBody
	if err := json.Unmarshal(body, &hb); err != nil {
		return nil, fmt.Errorf("heartbeat: %w", err)
	}
	if hb.Abridged {
		return nil, errAbridged
	}
	if len(hb.ClientID) > maxClientID || hb.ClientID == "" && len(hb.Consumers) > 0 {
		return nil, fmt.Errorf("heartbeat: clientID has %d bytes: want 1 to %d", len(hb.ClientID), maxClientID)
	}
	subscriptions := 0
	for _, data := range hb.Consumers {
		subscriptions += len(data.Subscriptions)
	}
	if len(hb.Consumers) > maxClientGroups || len(hb.Producers) > maxClientGroups || subscriptions > maxSubscriptions {
		return nil, fmt.Errorf("heartbeat with %d consumer groups, %d producer groups and %d subscriptions: want at most %d, %[4]d and %d",
			len(hb.Consumers), len(hb.Producers), subscriptions, maxClientGroups, maxSubscriptions)
	}
	m := &membership{clientID: hb.ClientID, groups: make(map[string]*consumer), at: time.Now()}
	m.cost = int64(len(body) + entryCost*(len(hb.Consumers)+len(hb.Producers)))
	if hb.Sender != nil {
		m.sender = *hb.Sender
	}
	for _, data := range hb.Producers {
		// The Go client does not hold these names to a rule, and a producer may have none.
		if len(data.Group) > maxGroupName {
			return nil, fmt.Errorf("heartbeat: producer group has %d bytes: want at most %d", len(data.Group), maxGroupName)
		}
		m.producing = append(m.producing, data.Group)
	}
	slices.Sort(m.producing)
	m.producing = slices.Compact(m.producing)
	for _, data := range hb.Consumers {
		if err := CheckGroup(data.Group); err != nil {
			return nil, fmt.Errorf("heartbeat: %w", err)
		}
		c := &consumer{data: data, filters: make(map[string]topicFilter)}
		for _, s := range data.Subscriptions {
			f := s.parse()
			m.cost += f.cost + entryCost
			c.filters[s.Topic] = f
		}
		m.groups[data.Group] = c
	}
	return m, nil
}

// encode returns the heartbeat that gives m. A nil m is in no group.
func (m *membership) encode() []byte {
	var hb heartbeatBody
	if m != nil {
		hb.ClientID, hb.Sender = m.clientID, &m.sender
	}
	for _, c := range m.all() {
		hb.Consumers = append(hb.Consumers, c.data)
	}
	for _, group := range m.producerGroups() {
		hb.Producers = append(hb.Producers, producerData{group})
	}
	var body bytes.Buffer
	e := json.NewEncoder(&body)
	e.SetEscapeHTML(false) // or an expression's < and > could take it past maxHeartbeat
	_ = e.Encode(hb)       // this type cannot fail
	return body.Bytes()
}

func (m *membership) producerGroups() []string {
	if m == nil {
		return nil
	}
	return m.producing
}

func (m *membership) bytes() int64 {
	if m == nil {
		return 0
	}
	return m.cost
}

func (m *membership) empty() bool { return len(m.all()) == 0 && len(m.producerGroups()) == 0 }

func (m *membership) all() map[string]*consumer {
	if m == nil {
		return nil
	}
	return m.groups
}

// heartbeat seldom waits for the leader, since clients send them to one node after another.
// It does for a new filter, briefly: once that is in the log, no other member passes its messages.
func (c *conn) heartbeat(req *remoting.Command) error {
	m, err := parseHeartbeat(req.Body)
	if errors.Is(err, errAbridged) {
		c.reply(callerOf(req), askForSubscriptions())
		return nil
	} else if err != nil {
		return err
	}
	if m.encoding = req.Encoding; !c.forwarded || m.sender.Language == "" {
		m.sender = req.Sender
	}
	old, err := c.b.groups.admit(c, m, c.b.opts.limits.memberships)
	if err != nil {
		return err
	}
	c.b.membersChanged(old, m, true)
	to := callerOf(req)
	if c.b.bringsNewFilter(m) && c.b.leader().known() {
		answer := sync.OnceFunc(func() { c.reply(to, new(remoting.Command)) })
		limit := time.AfterFunc(newFilterWait, answer)
		c.announceThen(func() {
			limit.Stop()
			answer()
		})
		return nil
	}
	if old != nil || !m.empty() {
		c.announce()
	}
	c.reply(to, new(remoting.Command))
	return nil
}

// membersChanged has the records of the groups reviewed in which two memberships of one
// connection differ. With seen, a client that is no longer in a group has certainly left it.
func (b *Broker) membersChanged(old, m *membership, seen bool) {
	if !b.leader().local {
		return
	}
	w := b.offsets
	for group := range old.all() {
		if seen && (m.all()[group] == nil || m.clientID != old.clientID) {
			w.subscriptions.left(group, old.clientID)
			w.signal()
		}
	}
	for group, now := range m.all() {
		if before := old.all()[group]; before == nil || !before.sameAs(now) {
			w.subscriptions.review(group)
			w.signal()
		}
	}
}

// leaveGroups ends the membership of a connection that has closed. If this node is stopping,
// or the follower that it came through has gone, the client itself may still be running.
func (c *conn) leaveGroups() {
	old := c.b.groups.set(c, nil)
	seen := !c.forwarded && c.b.serving.Err() == nil
	if c.b.membersChanged(old, nil, seen); seen && len(old.all()) > 0 && c.b.leader().addr != "" {
		c.announce()
	}
}

func (c *conn) unregister(req *remoting.Command) error {
	f := fields{req: req}
	id, group, producerGroup := f.text("clientID"), req.Get("consumerGroup"), req.Get("producerGroup")
	if f.err != nil {
		return f.err
	}
	if old := c.membership.Load(); old != nil && old.clientID == id {
		m := *old
		m.groups = maps.Clone(old.groups)
		delete(m.groups, group)
		m.producing = slices.DeleteFunc(slices.Clone(old.producing), func(name string) bool { return name == producerGroup })
		c.b.membersChanged(old, &m, c.b.groups.replace(c, old, &m))
		c.announce()
	}
	c.reply(callerOf(req), new(remoting.Command))
	return nil
}

// sweepMembership ends a membership whose heartbeats have stopped, and makes a
// live one known to a new leader, or to one that forgot it when an upstream closed.
func (c *conn) sweepMembership(now time.Time, newLeader bool) {
	m := c.membership.Load()
	if m == nil {
		return
	}
	if lapsed := now.Sub(m.at) > c.b.opts.heartbeatLimit && c.b.groups.replace(c, m, nil); lapsed || newLeader || c.lacksUpstream(now) {
		if c.swept = now; lapsed {
			c.b.membersChanged(m, nil, true)
		}
		c.announce()
	}
}

// lacksUpstream reports whether the leader is another node, and the lane has no
// connection to it and nothing under way that would make one.
func (c *conn) lacksUpstream(now time.Time) bool {
	if c.forwarded || now.Sub(c.swept) < redialPause || c.b.leader().addr == "" {
		return false
	}
	l := &c.lane
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cost == 0 && (l.upstream == nil || l.upstream.client.Err() != nil)
}

// announce takes the connection's membership to the leader.
func (c *conn) announce() { c.announceThen(func() {}) }

// announceThen calls then, which must not block, once the leader has the membership or cannot be reached.
func (c *conn) announceThen(then func()) {
	j := c.newJob(&announceJob, &remoting.Command{Code: remoting.Heartbeat})
	logRefusal := c.logIfRefused(remoting.Heartbeat)
	j.then = func(resp *remoting.Command) {
		logRefusal(resp)
		then()
	}
	j.cost += maxHeartbeat // its body is made only when it is forwarded
	c.lane.add(j)
}

// On the leader, a heartbeat creates its groups and their retry topics. Push consumers
// subscribe to those unasked, and tools find any group by them. If that fails, the next heartbeat does it.
var announceJob = jobKind{lead: func(j *job) func() {
	b := j.c.b
	var changes []store.MetaChange
	retryQueues := map[string]int32{}
	m := j.c.membership.Load()
	newFilter := b.bringsNewFilter(m)
	for name, c := range m.all() {
		if newFilter {
			b.offsets.subscriptions.review(name)
		}
		g, create, err := b.group(name)
		if create {
			if err = b.roomForGroup(name, len(changes)); err == nil {
				changes = append(changes, groupChange(name, g, true))
			}
		}
		retry := retryPrefix + name
		if _, subscribed := c.filters[retry]; (subscribed || !toolGroup(name)) && err == nil && store.CheckTopic(retry) == nil {
			if _, exists := b.store.Meta(topicsTable, retry); !exists {
				retryQueues[retry] = max(g.RetryQueues, 1)
			}
		}
	}
	changes = append(changes, b.broadcastChanges(j.c.membership.Load())...)
	if changes == nil && len(retryQueues) == 0 && !newFilter {
		j.finish(nil)
		return nil
	}
	return func() {
		if newFilter {
			b.offsets.exclusively(func() {})
		}
		err := b.updateMeta(b.ctx, changes)
		for name, queues := range retryQueues {
			if err == nil {
				_, err = b.ensureTopic(name, queues)
			}
			if err == nil {
				b.showRetryTopic(strings.TrimPrefix(name, retryPrefix))
			}
		}
		j.settle(nil, err)
	}
}}
