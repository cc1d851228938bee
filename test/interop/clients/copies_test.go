package clients_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// ofClient are the properties that a client adds to whatever it receives, and those that instruct the driver.
var ofClient = []string{"MIN_OFFSET", "MAX_OFFSET", "CONSUME_START_TIME", "failures", "local", "check"}

// everyCopy are the properties that every copy must have.
const everyCopy = "CLUSTER=DefaultCluster KEYS=k MSG_REGION=DefaultRegion TAGS=t UNIQ_KEY WAIT=true city=Oslo"

// varying are the properties whose values differ from run to run.
var varying = []string{"UNIQ_KEY", "ORIGIN_MESSAGE_ID", "TIMER_OUT_MS", "TIMER_ENQUEUE_MS", "TIMER_DEQUEUE_MS", "__transactionId__", "TRANSACTION_CHECK_TIMES"}

// describe lists a message's properties, with fixed words for the cell's own topic and group.
func (c *cell) describe(m message) (all []string) {
	fixed := strings.NewReplacer(c.topic, "T", c.group, "G")
	for name, value := range m.Properties {
		switch {
		case slices.Contains(ofClient, name):
		case name == "TRACE_ON" && value == "true": // the default, which only the Java 5 broker spells out
		case slices.Contains(varying, name):
			all = append(all, name)
		default:
			all = append(all, name+"="+fixed.Replace(value))
		}
	}
	slices.Sort(all)
	return all
}

// wantProperties takes lists of properties, of which later ones replace those of the same name, or with "name=" remove them.
func (c *cell) wantProperties(what string, m message, lists ...string) {
	c.Helper()
	want := properties{}
	for _, property := range strings.Fields(strings.Join(lists, " ")) {
		name, _, _ := strings.Cut(property, "=")
		if want[name] = property; property == name+"=" {
			delete(want, name)
		}
	}
	c.sameList(m.Body+", "+what, c.describe(m), slices.Sorted(maps.Values(want))...)
}

// copies sends a message of each kind, and fails it until it is a dead letter.
func copies(c *cell) {
	c.createTopic(1)
	in, p, decider := c.start("push", command{MaxRetries: 1}), c.producer(), c.start("transactional", command{Group: c.group + "-tx"})
	failing := func(body string, more properties) message {
		m := message{Body: body, Properties: properties{"TAGS": "t", "KEYS": "k", "city": "Oslo", "WAIT": "true", "failures": "99"}}
		maps.Copy(m.Properties, more)
		return m
	}
	c.send(p, "sync", failing("plain", nil))
	c.send(p, "sync", failing("delayed", properties{"DELAY": "1"}))
	c.send(p, "sync", failing("late", properties{"DELAY": "99"}))
	c.send(p, "sync", failing("timed", properties{"TIMER_DELAY_MS": "2000"}))
	c.send(decider, "transaction", failing("committed", properties{"local": "commit", "check": "unknown"}))
	c.send(decider, "transaction", failing("checked", properties{"local": "unknown", "check": "commit"}))
	const waited, half = "REAL_TOPIC=T REAL_QID=0 ", "TRAN_MSG=true PGROUP=G-tx __transactionId__ "
	gains := map[string]string{
		"plain":     "",
		"delayed":   waited + "DELAY=1",
		"late":      waited + "DELAY=6",
		"timed":     waited + "TIMER_DELAY_MS=2000 TIMER_OUT_MS TIMER_ENQUEUE_MS TIMER_DEQUEUE_MS",
		"committed": waited + half,
		"checked":   waited + half + "TRANSACTION_CHECK_TIMES",
	}
	const retried = "RETRY_TOPIC=T ORIGIN_MESSAGE_ID REAL_TOPIC=%RETRY%G REAL_QID=0 WAIT=false DELAY=3 TIMER_DELAY_MS="
	kinds := slices.Collect(maps.Keys(gains))

	for _, m := range c.receive(decider, "checked") { // the Java broker may ask about the other too
		c.wantProperties("in its check", m, everyCopy, gains["checked"], "WAIT=false")
	}
	for _, m := range c.receive(in, slices.Concat(kinds, kinds)...) {
		if m.Retries == 0 {
			c.wantProperties("consumed", m, everyCopy, gains[m.Body])
		} else {
			c.wantProperties("retried", m, everyCopy, gains[m.Body], retried)
		}
	}
	dead := "%DLQ%" + c.group
	c.awaitRoute(dead)
	puller := c.start("puller", command{Topic: dead, Group: c.group + "-undertaker"})
	var found []message
	await(c, func() (err error) {
		found, err = puller.do("pull", command{})
		missing := slices.ContainsFunc(kinds, func(kind string) bool { return !slices.Contains(bodies(found), kind) })
		return cmp.Or(err, unless(!missing, "the dead letters are %q", bodies(found)))
	})
	for _, m := range found {
		c.wantProperties("dead", m, everyCopy, gains[m.Body], retried, "DELAY=0")
	}
}
