package broker

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/retention"
	"dlnode/store"
)

// broadcastsTable is the metadata table that has the key "group/topic" for each topic that a
// group has read by broadcast. Its members keep their own offsets, and may be stopped.
const broadcastsTable = "broadcasts"

func init() {
	serve(map[int32]handler{remoting.GetUnread: onThisNode(noFields, func(b *Broker, _ nothing) (*remoting.Command, error) {
		if err := b.store.ConfirmLeader(b.serving); err != nil {
			return nil, refuse(remoting.ServiceNotAvailable, "%v", err)
		}
		return &remoting.Command{Body: toJSON(slowestReaders{b}.Unread())}, nil
	})})
}

// slowestReaders tells the store what it must keep when its disk fills: in each
// queue, all that the slowest group has yet to read, or all if there is no group.
type slowestReaders struct{ b *Broker }

func (s slowestReaders) Unread() []retention.Unread {
	b, broadcasts := s.b, s.broadcasts()
	slowest := map[queue]retention.Unread{}
	for q, next := range b.readPositions() {
		if u, seen := slowest[queue{q.topic, q.id}]; !seen || next < u.Offset || next == u.Offset && q.group < u.Group {
			slowest[queue{q.topic, q.id}] = retention.Unread{Offset: next, Reader: retention.Group, Group: q.group}
		}
	}
	var all []retention.Unread
	for _, q := range b.store.Queues() {
		u, hasGroup := slowest[queue{q.Topic, q.QueueID}]
		if group, ok := broadcasts[q.Topic]; ok {
			u = retention.Unread{Reader: retention.Broadcast, Group: group}
		} else if !hasGroup && !s.needsReader(q.Topic) {
			continue
		} else if !hasGroup {
			u.Reader = retention.Nobody
		}
		u.Topic, u.Queue, u.Generation = q.Topic, q.QueueID, b.store.QueueGeneration(q.Topic, q.QueueID)
		if u.Offset < q.MaxOffset {
			all = append(all, u)
		}
	}
	return all
}

// needsReader is false for the topics of a broker's own bookkeeping, and for
// the stored copies of replies, which went to their requesters directly.
func (s slowestReaders) needsReader(topic string) bool {
	return topic == undecidedTopic || !reserved(topic) && topic != s.b.opts.replyTopic()
}

// broadcasts returns, by topic, an existing group that reads it by broadcast.
func (s slowestReaders) broadcasts() map[string]string {
	byTopic := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(s.b.store.MetaTable(broadcastsTable))) {
		group, topic, _ := strings.Cut(key, "/")
		if _, exists := s.b.store.Meta(groupsTable, group); exists {
			byTopic[topic] = group
		}
	}
	return byTopic
}

// Decide goes by the leader's offsets on every node. A follower's own may be from before a
// reset or a new group, and one whose disk is full would never learn that consumers have caught up.
func (s slowestReaders) Decide(ctx context.Context, decide func([]retention.Unread)) (err error) {
	b := s.b
	if b.serving.Err() != nil {
		return errStopping
	}
	switch leader, self, ok := b.store.Leader(); {
	case !ok:
		return errNoLeader
	case self:
		b.offsets.exclusively(func() {
			if err = b.store.ConfirmLeader(ctx); err == nil {
				decide(s.Unread())
			}
		})
	case leader.ClientAddr == "" && b.onSlave(): // a Java master, whose offsets this slave mirrors
		decide(s.Unread())
	default:
		var unread []retention.Unread
		var resp *remoting.Command
		if resp, err = b.replicas.Call(ctx, leader, &remoting.Command{Code: remoting.GetUnread}); err == nil {
			err = json.Unmarshal(resp.Body, &unread)
		}
		if err == nil {
			decide(unread)
		}
	}
	return err
}

// broadcastChanges notes the topics that a client's groups read by broadcast, unless the log has them.
func (b *Broker) broadcastChanges(m *membership) (changes []store.MetaChange) {
	for group, c := range m.all() {
		if !c.broadcasts() {
			continue
		}
		if _, _, err := b.mayConsume(group, true); err != nil || toolGroup(group) {
			continue
		}
		for topic := range c.filters {
			key := group + "/" + topic
			if _, noted := b.store.Meta(broadcastsTable, key); !noted && store.CheckTopic(topic) == nil {
				changes = append(changes, store.MetaChange{Table: broadcastsTable, Key: key})
			}
		}
	}
	return changes
}

// broadcastDeletions forgets what a group has read by broadcast.
func (b *Broker) broadcastDeletions(group string) (changes []store.MetaChange) {
	for key := range b.store.MetaTable(broadcastsTable) {
		if strings.HasPrefix(key, group+"/") {
			changes = append(changes, store.MetaChange{Table: broadcastsTable, Key: key, Delete: true})
		}
	}
	return changes
}
