package broker

import (
	"fmt"
	"slices"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// pullViewer returns whom each message of a pull must be checked against. In
// most topics that is nobody, since the right to the topic is the right to its messages.
func (c *conn) pullViewer(req *remoting.Command, topic string) (viewer, error) {
	if c.b.opts.Security.Rules == nil || !c.b.opts.holdsCopies(topic) {
		return viewer{}, nil
	}
	return c.viewerOf(req)
}

// readPermitted is read, but ends before the first message that the pull's account may not read, and
// refuses a pull that begins at it. So the queue waits there, and the group's offset does not pass it.
//
// The right is checked before the filter, or the answers would tell which filters the message matches.
func (c *conn) readPermitted(p *pull, get store.GetRequest) (store.GetResult, time.Duration, error) {
	if p.viewer == (viewer{}) {
		return c.read(get, p.aside)
	}
	asked, stop, origin := get.Filter, int64(-1), ""
	get.Filter = store.Filter{Match: func(m *store.Message) bool {
		if stop < 0 && !p.viewer.mayRead(m) {
			stop, origin = m.QueueOffset, fmt.Sprintf("%.127s", Origin(m))
		}
		return stop < 0 && (len(asked.Tags) == 0 || slices.Contains(asked.Tags, m.Properties.Get("TAGS"))) && (asked.Match == nil || asked.Match(m))
	}}
	res, took, err := c.read(get, p.aside)
	if err != nil || stop < 0 {
		return res, took, err
	}
	if res.NextOffset = stop; stop > get.Offset {
		return res, took, nil
	}
	c.b.complain("a queue waits at a message that the account which pulls it may not read: "+
		"give it SUB on the origin, or reset the group's offset past the message",
		"account", p.viewer.caller.AccessKey(), "group", get.Group, "queue", get.QueueID, "offset", stop,
		"why", fmt.Errorf("a message in %s has the origin %q", get.Topic, origin))
	return store.GetResult{}, took, denied(fmt.Errorf("queue %d of %s waits at offset %d: %w", get.QueueID, get.Topic, stop, errNotTheirs))
}
