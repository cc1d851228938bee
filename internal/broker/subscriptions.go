package broker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"dlnode/internal/base/schema"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

const (
	groupsTable = schema.GroupsTable
	// onUseField marks a CreateGroup that a pull caused, which changes no existing group.
	onUseField = "onFirstUse"
	// maxGroupConfig bounds the body of a CreateGroup.
	maxGroupConfig = 64 << 10
)

type groupConfig = schema.Group

var defaultGroup = schema.NewGroup("")

func groupChange(name string, g groupConfig, ifAbsent bool) store.MetaChange {
	g.Name = ""
	return store.MetaChange{Table: groupsTable, Key: strings.Clone(name), Value: string(toJSON(g)), IfAbsent: ifAbsent}
}

type parsedGroups struct{ schema.Parser }

func (p *parsedGroups) parse(name, text string) (groupConfig, error) {
	g, err := p.Group(text)
	if err != nil {
		return g, refuse(remoting.SystemError, "stored settings of group %s: %v", name, err)
	}
	return g, nil
}

// toolGroup reports whether a group is one of RocketMQ's own, which need not be created.
func toolGroup(name string) bool {
	return name == "TOOLS_CONSUMER" || strings.HasPrefix(name, "CID_RMQ_SYS_")
}

// group looks a group up in this replica, which may lag. If create is set, the
// group is not stored yet, and comes into being by use. With an error come the defaults.
func (b *Broker) group(name string) (g groupConfig, create bool, err error) {
	text, ok := b.store.Meta(groupsTable, name)
	switch {
	case ok:
		g, err = b.parsedGroups.parse(name, text)
		return g, false, err
	case toolGroup(name):
		return defaultGroup, false, nil
	case b.opts.DisableAutoCreateGroup:
		return defaultGroup, false, refuse(remoting.GroupNotExist, "group %s does not exist, and autoCreateSubscriptionGroup is off", name)
	}
	err = b.roomForGroup(name, 0)
	return defaultGroup, err == nil, err
}

// roomForGroup refuses a new group if there are too many, with those about to be stored.
func (b *Broker) roomForGroup(name string, coming int) error {
	if most := b.opts.limits.groups; b.store.MetaCount(groupsTable)+coming >= most {
		return refuse(remoting.GroupNotExist, "group %s cannot be created: there are %d groups, which is the limit", name, most)
	}
	return nil
}

// mayConsume reports whether this replica lets a group pull.
func (b *Broker) mayConsume(name string, broadcast bool) (g groupConfig, create bool, err error) {
	switch g, create, err = b.group(name); {
	case err != nil:
	case !g.Consume:
		err = refuse(remoting.NoPermission, "group %s may not consume: its consumeEnable is off", name)
	case broadcast && !g.Broadcast:
		err = refuse(remoting.NoPermission, "group %s may not broadcast: its consumeBroadcastEnable is off", name)
	}
	return g, create, err
}

// createOnUse stores a group that a pull has named. Nobody waits for it: if it
// fails, the next pull does it.
func (c *conn) createOnUse(name string) {
	name = strings.Clone(name)
	if _, underWay := c.creating.LoadOrStore(name, nothing{}); underWay {
		return
	}
	req := remoting.Command{Code: remoting.CreateGroup, Body: toJSON(map[string]string{"groupName": name})}
	req.Add(onUseField, "true")
	c.ask(&createOnUseJob, &req, func(*remoting.Command) { c.creating.Delete(name) })
}

var createOnUseJob = jobKind{lead: func(j *job) func() {
	return func() { j.settle(j.c.createGroup(parseGroupConfig(&fields{req: &j.req}))) }
}}

type groupUpdate struct {
	groupConfig
	onUse bool
}

func parseGroupConfig(f *fields) groupUpdate {
	g := defaultGroup
	if size := len(f.req.Body); size > maxGroupConfig {
		f.check(fmt.Errorf("group settings of %d bytes: want at most %d", size, maxGroupConfig))
	} else if err := json.Unmarshal(f.req.Body, &g); err != nil {
		f.check(fmt.Errorf("group settings: %w", err))
	}
	f.check(CheckGroup(g.Name))
	f.check(g.Check())
	return groupUpdate{g, f.req.Get(onUseField) != ""}
}

// createGroup creates a group or replaces its settings.
func (c *conn) createGroup(u groupUpdate) (*remoting.Command, error) {
	b := c.b
	if _, create, err := b.group(u.Name); u.onUse && !create {
		return new(remoting.Command), err
	}
	if _, exists := b.store.Meta(groupsTable, u.Name); !exists {
		if err := b.roomForGroup(u.Name, 0); err != nil {
			return nil, refuse(remoting.SystemError, "%v", err)
		}
	}
	return new(remoting.Command), b.store.UpdateMeta(b.ctx, groupChange(u.Name, u.groupConfig, u.onUse))
}

func (b *Broker) groupConfigs(nothing) (*remoting.Command, error) {
	table := map[string]groupConfig{}
	for name, text := range b.store.MetaTable(groupsTable) {
		g, err := b.parsedGroups.parse(name, text)
		if err != nil {
			return nil, err
		}
		g.Name = name
		table[name] = g
	}
	return versionedTable("subscriptionGroupTable", table), nil
}

type groupDeletion struct {
	name    string
	offsets bool
}

func parseGroupDeletion(f *fields) groupDeletion {
	name := f.text("groupName")
	f.check(CheckGroup(name))
	return groupDeletion{name, cmp.Or(f.bool("removeOffset"), f.bool("cleanOffset"))} // as 4.x and 5.x name it
}

func (c *conn) deleteGroup(d groupDeletion) (resp *remoting.Command, err error) {
	b := c.b
	b.offsets.exclusively(func() {
		var changes []store.MetaChange
		if d.offsets {
			if err = c.checkOffline(d.name); err != nil {
				return
			}
			changes = b.forgetReaders(func(group, _ string) bool { return group == d.name })
		}
		changes = append(changes, b.broadcastDeletions(d.name)...)
		for _, table := range []string{subscriptionsTable, groupsTable} {
			if _, ok := b.store.Meta(table, d.name); ok {
				changes = append(changes, store.MetaChange{Table: table, Key: d.name, Delete: true})
			}
		}
		if err = b.updateMeta(b.ctx, changes); err == nil && changes != nil {
			b.log.Info("deleted a group", "group", d.name, "offsets", d.offsets)
		}
	})
	return new(remoting.Command), err
}
