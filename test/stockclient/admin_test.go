package stockclient_test

import (
	"os/exec"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/test/stock"
)

func TestResetMovesARunningConsumer(t *testing.T) {
	s := start(t, 3)
	p := stock.Producer(s.t, s.Nodes)
	bodies := s.sendMany(p, "m", 8)
	in := s.consume(everything)
	s.awaitBodies(bodies, in)
	s.awaitCommitted()
	reset := func() {
		if out, err := exec.CommandContext(s.ctx, binary, "group", "reset", "--server", s.Others(s.leader())[0].Listen,
			"--group", group, "--topic", topic, "--to", "first").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	in.forget()
	reset()
	s.awaitBodies(bodies, in)
	s.awaitCommitted()

	// This consumer commits its old offsets as it stops, before it has acted on the reset.
	reset()
	testutil.Must(t, in.Shutdown())
	testutil.Must(t, s.leader().Kill())
	s.leader()
	s.awaitBodies(bodies, s.consume(everything))
}

func TestAdminListsGroupsAndDeletesATopic(t *testing.T) {
	s := start(t, 3)
	p := stock.Producer(s.t, s.Nodes)
	bodies := s.sendMany(p, "m", 4)
	in := s.consume(everything)
	s.awaitBodies(bodies, in)
	testutil.Must(t, in.Shutdown())
	a, err := admin.NewAdmin(admin.WithResolver(stock.Resolver(s.Nodes...)))
	testutil.Must(t, err)
	defer func() { testutil.Must(t, a.Close()) }()
	groups, err := a.GetAllSubscriptionGroup(s.ctx, s.Nodes[0].Listen, patience)
	testutil.Must(t, err)
	if g := groups.SubscriptionGroupTable[group]; g.GroupName != group || !g.ConsumeEnable || g.RetryMaxTimes != 16 {
		t.Errorf("the groups are %+v", groups)
	}
	testutil.Must(t, a.DeleteTopic(s.ctx, admin.WithTopicDelete(topic)))
	if stored, err := s.sum(remoting.GetMaxOffset); err != nil || stored != 0 {
		t.Errorf("%d messages are left (%v)", stored, err)
	}
	if res := s.send(p, message("new")); res.QueueOffset != 0 {
		t.Errorf("the topic began again at offset %d", res.QueueOffset)
	}
}
