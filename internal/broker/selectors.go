package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"dlnode/internal/filter"
	"dlnode/internal/remoting"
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
	version int64
	tags    []string
	isSQL   bool
	sql     *filter.SQL
	cost    int64 // in bytes
	err     error
}

func (s subscription) parse() topicFilter {
	f := topicFilter{version: s.Version, isSQL: s.Type == sqlType}
	var err error
	switch {
	case s.ClassFilter:
		f.err = errors.New("class filters are not supported")
	case f.isSQL:
		if f.sql, err = filter.CompileSQL(s.Expression); err == nil {
			f.cost = sqlCost * int64(len(s.Expression))
		}
	case s.Type == "" || s.Type == "TAG":
		f.tags, err = filter.Tags(s.Expression)
		for _, tag := range f.tags {
			f.cost += int64(len(tag)) + tagCost
		}
	default:
		f.err = fmt.Errorf("%.20q filters are not supported: subscribe by TAG or SQL92", s.Type)
	}
	if err != nil {
		f.err = refuse(remoting.SubscriptionParseFailed, "%v", err)
	}
	return f
}

// usable returns why this broker cannot serve f.
func (b *Broker) usable(f topicFilter) error {
	if f.isSQL && !b.opts.PropertyFilter {
		return errSQLOff
	}
	return f.err
}

// subscribed returns the filter for a pull that carries none: the one in this
// connection's heartbeat, or failing that the group's newest.
func (c *conn) subscribed(group, topic string, version int64) topicFilter {
	if own := c.membership.Load().all()[group]; own != nil {
		if f, ok := own.filters[topic]; ok && f.version >= version {
			return f
		}
	}
	f, ok := c.b.groups.newestFilter(group, topic)
	if !ok {
		return topicFilter{err: refuse(remoting.SubscriptionNotExist, "no heartbeat has subscribed group %s to topic %s", group, topic)}
	}
	if f.version < version {
		return topicFilter{err: refuse(remoting.SubscriptionNotLatest, "no heartbeat has brought this version of group %s's subscription", group)}
	}
	return f
}

// selectFor gives a pull its filter.
func (c *conn) selectFor(p *pull, req *remoting.Command, flags int32, version int64) error {
	var f topicFilter
	if flags&remoting.PullSubscription != 0 {
		f = subscription{Type: req.Get("expressionType"), Expression: req.Get("subscription"), ClassFilter: flags&remoting.PullClassFilter != 0}.parse()
		p.cost = f.cost
	} else {
		f = c.subscribed(p.get.Group, p.get.Topic, version)
		if f.isSQL && hasCode(f.err, remoting.SubscriptionParseFailed) {
			f.err = refuse(remoting.FilterNotExist, "%v", f.err)
		}
		if !f.isSQL { // a parked pull copies tags, and shares a compiled expression
			p.cost = f.cost
		}
	}
	if err := c.b.usable(f); err != nil {
		return err
	}
	p.get.Filter.Tags = f.tags
	if group, isRetry := strings.CutPrefix(p.get.Topic, retryPrefix); isRetry && c.b.opts.FilterRetries {
		p.get.Filter.Match = c.retryMatcher(strings.Clone(group))
	} else if f.sql != nil {
		matches := f.sql.Matcher()
		p.get.Filter.Match = func(m *store.Message) bool { return matches(string(m.Properties)) }
	}
	return nil
}

// retryMatcher judges a retry by the group's SQL92 subscription to the topic that it came from, if there is one.
func (c *conn) retryMatcher(group string) func(*store.Message) bool {
	return func(m *store.Message) bool {
		f := c.subscribed(group, m.Properties.Get("RETRY_TOPIC"), 0)
		return f.sql == nil || c.b.usable(f) != nil || f.sql.Matcher()(string(m.Properties))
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
