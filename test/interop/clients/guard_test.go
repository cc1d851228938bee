package clients_test

import "cmp"

func overTLS(c *cell) {
	c.createTopic(2)
	in := c.consumer()
	sent := c.sendMany(c.producer(), "private", 4)
	plain := c.site.complete(command{Kind: "producer", Group: c.group, Topic: c.topic, Stock: true})
	plain.TLS = false
	d, err := c.lab.driver(c.lib, c.site.nameServer, false)
	check(c, err)
	p, err := d.open(c, plain)
	check(c, err)
	if _, err := p.send("sync", message{Body: "in the clear"}); err == nil && c.departs {
		c.Error("a send without TLS was taken")
	}
	sent = append(sent, c.sendMany(c.producer(), "last", 4)...)
	c.receive(in, sent...)
	if c.departs {
		c.receiveOnly(in, sent...)
	}
}

// accessControl also shows that the file is read again, since its accounts are added while the broker runs.
func accessControl(c *cell) {
	c.createTopic(1)
	as := func(role string) command {
		return command{AccessKey: role + "-" + c.group, SecretKey: secretOf(role + "-" + c.group)}
	}
	deny := []string{"defaultTopicPerm: DENY", "defaultGroupPerm: DENY"}
	check(c, c.site.addAccount(as("reader").AccessKey, append(deny, "topicPerms: ["+c.topic+"=SUB]", "groupPerms: ["+c.group+"=SUB]")...))
	check(c, c.site.addAccount(as("writer").AccessKey, append(deny, "topicPerms: ["+c.topic+"=PUB]")...))
	writer := c.start("producer", as("writer"))
	await(c, func() error {
		_, first := writer.send("sync", message{Body: "allowed"})
		_, second := writer.send("sync", message{Body: "allowed"}) // under the other broker name
		return cmp.Or(first, second)
	})

	forger := as("writer")
	forger.SecretKey = "a wrong guess"
	unsigned := c.site.complete(command{Kind: "producer", Group: c.group, Topic: c.topic})
	unsigned.AccessKey, unsigned.SecretKey = "", ""
	anonymous, err := c.driver.open(c, unsigned)
	check(c, err)
	for who, p := range map[string]*client{
		"no account": anonymous, "an unknown account": c.start("producer", as("stranger")),
		"a wrong secret": c.start("producer", forger), "a reader": c.start("producer", as("reader")),
	} {
		_, err := p.send("sync", message{Body: "forbidden"})
		c.refused("a send by "+who, err, 1)
	}
	if found, err := c.start("puller", as("writer")).do("pull", command{}); err == nil {
		c.Errorf("a writer pulled %q", bodies(found))
	}

	c.send(writer, "sync", message{Body: "last"})
	c.receiveOnly(c.start("push", as("reader")), "allowed", "last")
}
