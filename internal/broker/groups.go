package broker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"dlnode/internal/filter"
	"dlnode/internal/remoting"
	"dlnode/store"
)

const (
	maxClientID  = 255
	maxGroupName = 255
	// maxHeartbeat bounds a heartbeat's body, which stays in memory.
	maxHeartbeat = 1 << 20
	// redialPause separates a follower's attempts to make an idle client known to the leader.
	redialPause = 5 * time.Second
)

// heartbeatBody is the part of a heartbeat that the broker uses.
type heartbeatBody struct {
	ClientID  string         `json:"clientID"`
	Consumers []consumerData `json:"consumerDataSet"`
	Producers []producerData `json:"producerDataSet,omitempty"`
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
}

type consumer struct {
	data    consumerData
	filters map[string]topicFilter
}

// topicFilter is a parsed subscription. One that cannot be served fails its own
// pulls, not the heartbeat, which speaks for the client's other consumers too.
type topicFilter struct {
	version int64
	tags    []string
	err     error
}

func parseFilter(kind, expression string, classFilter bool) (tags []string, err error) {
	if classFilter {
		return nil, errors.New("class filters are not supported")
	}
	if kind != "" && kind != "TAG" {
		return nil, fmt.Errorf("%.20q filters are not supported: subscribe by tag", kind)
	}
	if tags, err = filter.Tags(expression); err != nil {
		return nil, refuse(remoting.SubscriptionParseFailed, "%v", err)
	}
	return tags, nil
}

func parseHeartbeat(body []byte) (*membership, error) {
	if len(body) > maxHeartbeat {
		return nil, fmt.Errorf("heartbeat of %d bytes: want at most %d", len(body), maxHeartbeat)
	}
	var hb heartbeatBody
	if err := json.Unmarshal(body, &hb); err != nil {
		return nil, fmt.Errorf("heartbeat: %w", err)
	}
	if len(hb.ClientID) > maxClientID || hb.ClientID == "" && len(hb.Consumers) > 0 {
		return nil, fmt.Errorf("heartbeat: clientID has %d bytes: want 1 to %d", len(hb.ClientID), maxClientID)
	}
	m := &membership{clientID: hb.ClientID, groups: make(map[string]*consumer), at: time.Now()}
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
			tags, err := parseFilter(s.Type, s.Expression, s.ClassFilter)
			c.filters[s.Topic] = topicFilter{s.Version, tags, err}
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
	return toJSON(hb)
}

func (m *membership) producerGroups() []string {
	if m == nil {
		return nil
	}
	return m.producing
}

func (m *membership) empty() bool { return len(m.all()) == 0 && len(m.producerGroups()) == 0 }

func (m *membership) all() map[string]*consumer {
	if m == nil {
		return nil
	}
	return m.groups
}

// groupTable knows which connections are in which consumer and producer group.
// It is not replicated. A follower repeats the heartbeats that it gets to the
// leader, whose list is the one that all clients are given.
type groupTable struct {
	notifies func(group string) bool // whether its members are told of changes

	mu          sync.RWMutex
	members     roster // by consumer group
	producing   roster // by producer group
	producerIDs roster // producers, by client id
}

// roster lists connections by a name.
type roster map[string]map[*conn]*membership

func (r *roster) add(name string, c *conn, m *membership) {
	if *r == nil {
		*r = roster{}
	}
	if (*r)[name] == nil {
		(*r)[name] = map[*conn]*membership{}
	}
	(*r)[name][c] = m
}

func (r *roster) remove(name string, c *conn) {
	if delete((*r)[name], c); len((*r)[name]) == 0 {
		delete(*r, name)
	}
}

// online is a client, and a connection that leads to it.
type online struct {
	*membership
	conn *conn
}

// clients returns each client of one of g's rosters once, in the order of their ids. Of a
// client's connections it takes its own before a follower's, and then the last heard.
func (g *groupTable) clients(r *roster, name string) (all []online) {
	g.mu.RLock()
	for c, m := range (*r)[name] {
		all = append(all, online{m, c})
	}
	g.mu.RUnlock()
	hops := func(o online) int {
		if o.conn.forwarded {
			return 1
		}
		return 0
	}
	slices.SortFunc(all, func(a, b online) int {
		return cmp.Or(cmp.Compare(a.clientID, b.clientID), hops(a)-hops(b), b.at.Compare(a.at))
	})
	return slices.CompactFunc(all, func(a, b online) bool { return a.clientID == b.clientID })
}

// producers returns a connection to each client of a producer group. The leader
// knows those of every node.
func (b *Broker) producers(group string) (conns []*conn) {
	for _, o := range b.groups.clients(&b.groups.producing, group) {
		conns = append(conns, o.conn)
	}
	return conns
}

// set replaces a connection's membership, and returns the previous one.
func (g *groupTable) set(c *conn, m *membership) *membership {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.setLocked(c, m)
}

// replace is set, unless the membership is no longer old.
func (g *groupTable) replace(c *conn, old, m *membership) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if c.membership.Load() != old {
		return false
	}
	g.setLocked(c, m)
	return true
}

func (g *groupTable) setLocked(c *conn, m *membership) *membership {
	if m.empty() {
		m = nil
	}
	old := c.membership.Swap(m)
	for _, group := range old.producerGroups() {
		g.producing.remove(group, c)
		g.producerIDs.remove(old.clientID, c)
	}
	for _, group := range m.producerGroups() {
		g.producing.add(group, c, m)
		g.producerIDs.add(m.clientID, c, m)
	}
	for group := range old.all() {
		if m.all()[group] != nil {
			continue
		}
		if g.members.remove(group, c); !g.has(group, old.clientID) {
			g.notify(group)
		}
	}
	for group, now := range m.all() {
		var changed bool
		if before := old.all()[group]; before == nil {
			changed = !g.has(group, m.clientID)
		} else {
			sameTopics := maps.EqualFunc(before.filters, now.filters, func(_, _ topicFilter) bool { return true })
			changed = old.clientID != m.clientID || !sameTopics
		}
		if g.members.add(group, c, m); changed {
			g.notify(group)
		}
	}
	return old
}

// has reports whether a client is in a group. It may be through several
// connections: its own, and its followers' upstreams.
func (g *groupTable) has(group, clientID string) bool {
	for _, m := range g.members[group] {
		if m.clientID == clientID {
			return true
		}
	}
	return false
}

// notify tells a group's members to share its queues out again.
func (g *groupTable) notify(group string) {
	if !g.notifies(group) {
		return
	}
	req := remoting.Command{Code: remoting.ConsumersChanged}
	req.Add("consumerGroup", group)
	for c, m := range g.members[group] {
		req.Encoding = m.encoding
		c.notify(&req)
	}
}

func (g *groupTable) clientIDs(group string) (ids []string) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, m := range g.members[group] {
		ids = append(ids, m.clientID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// subscribers returns the groups in which a member subscribes to a topic, some more than once.
func (g *groupTable) subscribers(topic string) (groups []string) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for group, members := range g.members {
		for _, m := range members {
			if _, ok := m.groups[group].filters[topic]; ok {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// newestFilter returns the latest subscription to a topic among a group's members.
func (g *groupTable) newestFilter(group, topic string) (newest topicFilter, found bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, m := range g.members[group] {
		if f, ok := m.groups[group].filters[topic]; ok && (!found || f.version > newest.version) {
			newest, found = f, true
		}
	}
	return newest, found
}

// subscribedTags returns the filter for a pull that carries none: the one in this
// connection's heartbeat, or failing that the group's newest.
func (c *conn) subscribedTags(group, topic string, version int64) ([]string, error) {
	if own := c.membership.Load().all()[group]; own != nil {
		if f, ok := own.filters[topic]; ok && f.version >= version {
			return f.tags, f.err
		}
	}
	f, ok := c.b.groups.newestFilter(group, topic)
	if !ok {
		return nil, refuse(remoting.SubscriptionNotExist, "no heartbeat has subscribed group %s to topic %s", group, topic)
	}
	if f.version < version {
		return nil, refuse(remoting.SubscriptionNotLatest, "no heartbeat has brought this version of group %s's subscription", group)
	}
	return f.tags, f.err
}

// heartbeat answers without waiting for the leader: clients send them to one
// node after another.
func (c *conn) heartbeat(req *remoting.Command) error {
	m, err := parseHeartbeat(req.Body)
	if err != nil {
		return err
	}
	if m.encoding = req.Encoding; !c.forwarded || m.sender.Language == "" {
		m.sender = req.Sender
	}
	if old := c.b.groups.set(c, m); old != nil || !m.empty() {
		c.announce()
	}
	c.reply(callerOf(req), new(remoting.Command))
	return nil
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
		c.b.groups.replace(c, old, &m)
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
		c.swept = now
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
func (c *conn) announce() {
	j := c.newJob(&announceJob, &remoting.Command{Code: remoting.Heartbeat})
	j.then = ignore
	j.cost += maxHeartbeat // its body is made only when it is forwarded
	c.lane.add(j)
}

// On the leader, a heartbeat creates its groups, and the retry topics that push
// consumers subscribe to unasked. If that fails, the next heartbeat does it.
var announceJob = jobKind{lead: func(j *job) func() {
	b := j.c.b
	var changes []store.MetaChange
	retryQueues := map[string]int32{}
	for name, c := range j.c.membership.Load().all() {
		g, create, err := b.group(name)
		if create {
			changes = append(changes, g.change(name, true))
		}
		retry := retryPrefix + name
		if _, subscribed := c.filters[retry]; subscribed && err == nil && store.CheckTopic(retry) == nil {
			if _, exists := b.store.Meta(topicsTable, retry); !exists {
				retryQueues[retry] = max(g.RetryQueues, 1)
			}
		}
	}
	if changes == nil && len(retryQueues) == 0 {
		j.finish(nil)
		return nil
	}
	return func() {
		err := b.updateMeta(b.ctx, changes)
		for name, queues := range retryQueues {
			if err == nil {
				_, err = b.ensureTopic(name, queues)
			}
		}
		j.settle(nil, err)
	}
}}

func (c *conn) consumerList(req *remoting.Command) error {
	f := fields{req: req}
	if f.group(); f.err != nil {
		return f.err
	}
	c.lane.add(c.newJob(&consumerListJob, req))
	return nil
}

// The Go client takes any error for an empty list and gives up its queues.
var consumerListJob = jobKind{replyCost: 64 << 10, leaderless: unanswered, lead: confirmed(func(j *job) *remoting.Command {
	group := j.req.Get("consumerGroup")
	ids := j.c.b.groups.clientIDs(group)
	if len(ids) == 0 {
		return failure(fmt.Errorf("group %s has no consumer online", group))
	}
	return &remoting.Command{Body: toJSON(map[string][]string{"consumerIdList": ids})}
})}
