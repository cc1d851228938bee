package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"dlnode/internal/base/acl"
	"dlnode/internal/server/remoting"
)

// A 5.x push consumer with setClientRebalance(false) asks the broker which
// queues are its own. The answer always tells it to pull them, never to POP.

func init() {
	serve(map[int32]handler{remoting.QueryAssignment: (*conn).queryAssignment})
}

const maxAssignmentRequest = 16 << 10

type assignmentRequest struct {
	Topic    string `json:"topic"`
	Group    string `json:"consumerGroup"`
	ClientID string `json:"clientId"`
	Strategy string `json:"strategyName"`
	Model    string `json:"messageModel"`
}

type assignment struct {
	Queue remoting.Queue `json:"messageQueue"`
	Mode  string         `json:"mode"`
}

// strategies say which of the members, sorted by id, gets a queue. They agree
// with the clients' own of the same names, so a group may mix both kinds of consumer.
var strategies = map[string]func(queue, queues, members int) int{
	"AVG_BY_CIRCLE": func(queue, _, members int) int { return queue % members },
	"AVG": func(queue, queues, members int) int {
		share, larger := queues/members, queues%members // the first members get one more
		if queue < larger*(share+1) {
			return queue / (share + 1)
		}
		return (queue - larger) / share
	},
}

func parseAssignmentRequest(req *remoting.Command) (r assignmentRequest, err error) {
	if len(req.Body) > maxAssignmentRequest {
		return r, fmt.Errorf("request for queues of %d bytes: want at most %d", len(req.Body), maxAssignmentRequest)
	}
	if err := json.Unmarshal(req.Body, &r); err != nil {
		return r, fmt.Errorf("request for queues: %w", err)
	}
	return r, CheckGroup(r.Group)
}

func assignmentNeeds(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
	r, err := parseAssignmentRequest(req)
	return append(rights, acl.Group(r.Group), acl.Topic(r.Topic, acl.Sub)), err
}

func (c *conn) queryAssignment(req *remoting.Command) error {
	switch r, err := parseAssignmentRequest(req); {
	case err != nil:
		return err
	case len(c.b.opts.NameServers.Addrs) > 0:
		return refuse(remoting.NotSupported, "with namesrvAddr a topic may have queues on other brokers, so dlnode does not assign them: leave clientRebalance on")
	case r.Model == "BROADCASTING":
		return errors.New("a broadcast consumer reads every queue, and is assigned none")
	case strategies[r.Strategy] == nil:
		return fmt.Errorf("strategy %.40q: want AVG or AVG_BY_CIRCLE", r.Strategy)
	}
	c.lane.add(c.newJob(&assignmentJob, req))
	return nil
}

// On an error a consumer keeps the queues it has.
var assignmentJob = jobKind{replyCost: 256 << 10, lead: confirmed(func(j *job) *remoting.Command {
	b := j.c.b
	r, _ := parseAssignmentRequest(&j.req) // it was parsed before
	t, err := b.topic(r.Topic)
	if err != nil {
		return failure(err)
	}
	members := b.groups.view(r.Group).owners
	self := slices.Index(members, r.ClientID) // or -1 for a member that is to idle
	if !slices.Contains(b.groups.clientIDs(r.Group), r.ClientID) {
		return failure(fmt.Errorf("group %s has had no heartbeat from %.100q", r.Group, r.ClientID))
	}
	own := []assignment{}
	for id := range t.ReadQueues {
		if t.Perm&permRead != 0 && strategies[r.Strategy](int(id), int(t.ReadQueues), len(members)) == self {
			own = append(own, assignment{remoting.Queue{Broker: b.opts.BrokerName, ID: id, Topic: r.Topic}, "PULL"})
		}
	}
	return &remoting.Command{Body: toJSON(map[string]any{"messageQueueAssignments": own})}
})}
