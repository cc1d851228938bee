package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"dlnode/internal/base/filter"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	sqlType = "SQL92"
	tagCost = 32 // in memory, beside its bytes
	sqlCost = 32 // for each byte of an expression, once it is compiled
)

var errSQLOff = errors.New("this broker does not filter by SQL92: its enablePropertyFilter is off")

// topicFilter is a parsed subscription. One that cannot be served fails its own
// pulls, not the heartbeat, which speaks for the client's other consumers too.
type topicFilter struct {
	filter.Filter
	version int64
	cost    int64 // in bytes
	err     error
}

func (s subscription) parse() topicFilter {
	f := topicFilter{version: s.Version}
	var err error
	switch f.Filter, err = filter.Compile(filter.Spec{SQL: s.Type == sqlType, Expression: s.Expression}); {
	case s.ClassFilter:
		f.err = errors.New("class filters are not supported")
	case !f.SQL && s.Type != "" && s.Type != "TAG":
		f.err = fmt.Errorf("%.20q filters are not supported: subscribe by TAG or SQL92", s.Type)
	case err != nil:
		f.err = refuse(remoting.SubscriptionParseFailed, "%v", err)
	case f.SQL:
		f.cost = sqlCost * int64(len(s.Expression))
	}
	for _, tag := range f.Tags {
		f.cost += int64(len(tag)) + tagCost
	}
	return f
}

// usable returns why this broker cannot serve f.
func (b *Broker) usable(f topicFilter) error {
	if f.SQL && !b.opts.PropertyFilter {
		return errSQLOff
	}
	return f.err
}

// subscribed returns the filter for a pull that carries none. That is the one in this connection's
// heartbeat. A client that has reconnected pulls before it sends one, and is then known by its
// subscription's version. Another member's filter will do only if the group has no other: a
// client drops what its own filter rejects, and would commit past it.
func (c *conn) subscribed(group, topic string, version int64) topicFilter {
	if own := c.membership.Load().all()[group]; own != nil {
		if f, ok := own.filters[topic]; ok && f.version >= version {
			return f
		}
	}
	switch newest, exact := c.b.groups.filtersFor(group, topic, c.membership.Load().idIn(group), version); {
	case newest == nil:
		return topicFilter{err: refuse(remoting.SubscriptionNotExist, "no heartbeat has subscribed group %s to topic %s", group, topic)}
	case exact != nil:
		return *exact
	case newest.version >= version && c.b.onlyFilter(group, topic, newest.Filter):
		return *newest
	}
	return topicFilter{err: refuse(remoting.SubscriptionNotLatest, "no heartbeat has brought this version of group %s's subscription", group)}
}

// selectFor gives a pull its filter.
func (c *conn) selectFor(p *pull, req *remoting.Command, flags int32, version int64) error {
	var f topicFilter
	if flags&remoting.PullSubscription != 0 {
		// The expression is copied, since a parked pull outlives its request.
		f = subscription{Type: req.Get("expressionType"), Expression: strings.Clone(req.Get("subscription")), ClassFilter: flags&remoting.PullClassFilter != 0}.parse()
		p.cost = f.cost
	} else {
		f = c.subscribed(p.get.Group, p.get.Topic, version)
		if f.SQL && hasCode(f.err, remoting.SubscriptionParseFailed) {
			f.err = refuse(remoting.FilterNotExist, "%v", f.err)
		}
	}
	if err := c.b.usable(f); err != nil {
		return err
	}
	p.filter, p.declared = f.Filter, f.Filter
	if own := c.membership.Load().all()[p.get.Group]; own != nil && flags&remoting.PullSubscription != 0 {
		if declared, ok := own.filters[p.get.Topic]; ok {
			p.declared = declared.Filter
		}
	}
	p.guard, p.get.Filter.Tags = c.b.guardOf(p), f.Tags
	if group, isRetry := strings.CutPrefix(p.get.Topic, retryPrefix); isRetry && c.b.opts.FilterRetries {
		p.get.Filter.Match = c.retryMatcher(strings.Clone(group))
	} else if f.SQL {
		matches := f.Matcher()
		p.get.Filter.Match = func(m *store.Message) bool { return matches(string(m.Properties)) }
	}
	return nil
}

// retryMatcher judges a retry by the group's SQL92 subscription to the topic that it came from, if there is one.
func (c *conn) retryMatcher(group string) func(*store.Message) bool {
	return func(m *store.Message) bool {
		f := c.subscribed(group, m.Properties.Get("RETRY_TOPIC"), 0)
		return !f.SQL || c.b.usable(f) != nil || f.Matcher()(string(m.Properties))
	}
}

func parseFilterCheck(f *fields) subscription {
	var body struct {
		Subscription subscription `json:"subscriptionData"`
	}
	if size := len(f.req.Body); size > maxHeartbeat {
		f.check(refuse(remoting.SubscriptionParseFailed, "subscription of %d bytes: want at most %d", size, maxHeartbeat))
	} else if err := json.Unmarshal(f.req.Body, &body); err != nil {
		f.check(fmt.Errorf("subscription: %w", err))
	}
	return body.Subscription
}

// checkFilter lets a Java consumer fail at its start, and not at each pull.
func (b *Broker) checkFilter(s subscription) (*remoting.Command, error) {
	return new(remoting.Command), b.usable(s.parse())
}
