package broker

import (
	"encoding/json"
	"fmt"
	"slices"

	"dlnode/internal/base/acl"
	"dlnode/internal/broker/consumers"
	"dlnode/internal/server/remoting"
)

func init() {
	serve(map[int32]handler{remoting.DescribeGroups: leaderView(parseGroupNames, (*Broker).describeGroups)})
}

func parseGroupNames(f *fields) (names []string) {
	if err := json.Unmarshal(f.req.Body, &names); err != nil {
		f.check(fmt.Errorf("list of groups: %w", err))
	} else if len(names) > remoting.MaxGroupsDescribed {
		f.check(fmt.Errorf("list of %d groups: want at most %d", len(names), remoting.MaxGroupsDescribed))
	}
	for _, name := range names {
		f.check(CheckGroup(name))
	}
	return names
}

func describeNeeds(_ *Broker, req *remoting.Command, rights []acl.Right) ([]acl.Right, error) {
	f := fields{req: req}
	for _, name := range parseGroupNames(&f) {
		rights = append(rights, acl.Group(name))
	}
	return rights, f.err
}

// describeGroups reads the offsets once, however many groups it is asked about.
func (b *Broker) describeGroups(_ view, names []string) (any, error) {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[name] = true
	}
	r := b.readProgress(func(group string) bool { return wanted[group] })
	states := []remoting.GroupState{}
	for _, name := range names {
		members := b.groups.view(name)
		s := remoting.GroupState{Name: name, Members: consumers.IDs(members.members), Lags: map[string]int64{}, Problems: b.problemsOf(name, r.filled)}
		s.Idle = slices.DeleteFunc(consumers.IDs(consumers.Sharing(members.members)), func(id string) bool {
			_, owns := slices.BinarySearch(members.owners, id)
			return owns
		})
		for _, topic := range r.topics(name) {
			for _, backlog := range r.backlogs(name, topic) {
				s.Lags[topic] += backlog.Lag()
			}
		}
		states = append(states, s)
	}
	return states, nil
}
