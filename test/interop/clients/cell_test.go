package clients_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"dlnode/internal/server/remoting"
)

// A cell is one scenario with one library and one target. Its topic and group are its own.
type cell struct {
	*testing.T
	lab          *lab
	site         *site
	lib          library
	driver       *driver
	admin        *client
	topic, group string
	// departs is set where dlnode is the target and the table of exceptions says that it differs from Java.
	departs bool
}

func (l *lab) cell(t *testing.T, s *site, lib library) *cell {
	d, err := l.driverFor(t, lib, s.nameServer, s.guard == secure)
	check(t, err)
	admin, err := l.admin(s, lib)
	check(t, err)
	n := serial.Add(1)
	return &cell{T: t, lab: l, site: s, lib: lib, driver: d, admin: admin, topic: fmt.Sprint("Topic", n), group: fmt.Sprint("group", n)}
}

// administer has Java's admin tool do op, by default on the cell's topic and group.
func (c *cell) administer(op string, cmd command) ([]message, error) {
	cmd.Topic, cmd.Group, cmd.Broker = cmp.Or(cmd.Topic, c.topic), cmp.Or(cmd.Group, c.group), c.site.broker
	return c.admin.do(op, cmd)
}

// call makes a request of the broker as the operator, without any stock client.
func (c *cell) call(req *remoting.Command) *remoting.Command {
	c.Helper()
	conn, err := c.site.dial(c.Context(), c.site.broker)
	check(c, err)
	defer conn.Close()
	resp, err := conn.Call(c.Context(), req)
	check(c, err)
	return resp
}

func (c *cell) createTopic(queues int) {
	c.Helper()
	_, err := c.administer("createTopic", command{Queues: queues})
	check(c, err)
	c.awaitRoute(c.topic)
}

func (c *cell) awaitRoute(topic string) {
	c.Helper()
	await(c, func() error {
		_, err := c.administer("route", command{Topic: topic})
		return err
	})
}

// start opens a client, by default on the cell's topic and in its group.
func (c *cell) start(kind string, cmd command) *client {
	c.Helper()
	cl, err := c.tryStart(kind, cmd)
	check(c, err)
	return cl
}

func (c *cell) tryStart(kind string, cmd command) (*client, error) {
	cmd.Kind, cmd.Topic, cmd.Group = kind, cmp.Or(cmd.Topic, c.topic), cmp.Or(cmd.Group, c.group)
	d := c.driver
	// A consumer that may abort gets a process of its own. Those that a scenario names
	// share one, since a C++ client's id starts with its pid, and their order matters.
	if d.mayAbort && kind == "push" && cmd.Client == "" {
		var err error
		if d, err = c.lab.driverFor(c.T, c.lib, c.site.nameServer, false); err != nil {
			return nil, err
		}
	}
	return d.open(c, c.site.complete(cmd))
}

func (c *cell) producer() *client { c.Helper(); return c.start("producer", command{}) }
func (c *cell) consumer() *client { c.Helper(); return c.start("push", command{}) }

func (cl *client) send(mode string, messages ...message) (receipt message, err error) {
	answer, err := cl.do("send", command{Mode: mode, Messages: messages})
	if len(answer) > 0 {
		receipt = answer[0]
	}
	return receipt, err
}

func (c *cell) send(p *client, mode string, messages ...message) message {
	c.Helper()
	receipt, err := p.send(mode, messages...)
	check(c, err)
	return receipt
}

// sendMany sends count messages, one at a time, and returns their bodies.
func (c *cell) sendMany(p *client, prefix string, count int) (sent []string) {
	c.Helper()
	for i := range count {
		sent = append(sent, fmt.Sprint(prefix, i))
		c.send(p, "sync", message{Body: sent[i]})
	}
	return sent
}

func bodies(messages []message) (list []string) {
	for _, m := range messages {
		list = append(list, m.Body)
	}
	return list
}

func count(list []string, body string) (n int) {
	for _, other := range list {
		if other == body {
			n++
		}
	}
	return n
}

// receive waits until cl has seen each body as often as want has it, and returns all it has seen.
func (c *cell) receive(cl *client, want ...string) (seen []message) {
	c.Helper()
	await(c, func() error {
		seen = cl.seen()
		got := bodies(seen)
		for _, body := range want {
			if count(got, body) < count(want, body) {
				return fmt.Errorf("%s has seen %.30q, want %.30q", cl.name, got, want)
			}
		}
		return nil
	})
	return seen
}

// receiveOnly is receive, and requires that cl has seen nothing else. It returns the messages by body.
func (c *cell) receiveOnly(cl *client, want ...string) map[string]message {
	c.Helper()
	byBody := map[string]message{}
	for _, m := range c.receive(cl, want...) {
		if !slices.Contains(want, m.Body) {
			c.Errorf("%s was given %.30q, want only %.30q", cl.name, m.Body, want)
		}
		byBody[m.Body] = m
	}
	return byBody
}

// stored waits until queue 0 has the body last, and returns the bodies in it.
func (c *cell) stored(last string) (list []string) {
	c.Helper()
	puller := c.start("puller", command{Group: c.group + "-reader"})
	defer puller.close(c)
	await(c, func() error {
		found, err := puller.do("pull", command{})
		list = bodies(found)
		return cmp.Or(err, unless(slices.Contains(list, last), "the queue holds %q, without %q", list, last))
	})
	return list
}

// awaitProgress waits until the group's committed offsets add up to want.
func (c *cell) awaitProgress(want int64) {
	c.Helper()
	await(c, func() error {
		queues, err := c.administer("progress", command{})
		var sum int64
		for _, q := range queues {
			sum += q.Offset
		}
		return cmp.Or(err, unless(sum == want, "the group has committed %d messages, want %d", sum, want))
	})
}

func equal[T comparable](c *cell, what string, got, want T) {
	c.Helper()
	if got != want {
		c.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (c *cell) sameList(what string, got []string, want ...string) {
	c.Helper()
	if !slices.Equal(got, want) {
		c.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// refused requires an error that carries the broker's code. The libraries print it alike, but for C++, which drops it.
func (c *cell) refused(what string, err error, code int) {
	c.Helper()
	if err == nil || c.lib != cpp && !strings.Contains(strings.ReplaceAll(err.Error(), ",", " "), fmt.Sprintf("CODE: %d ", code)) {
		c.Errorf("%s: got %v, want code %d", what, err, code)
	}
}
