package interop_test

import (
	"fmt"
	"testing"

	"dlnode/test/cluster"
	"dlnode/test/java"
)

// These are the steps of docs/migrate.md.
func TestGroupReplacesAJavaBrokerWithoutDowntime(t *testing.T) {
	t.Parallel()
	p := peerTest{t, t.Context(), java.V4}
	ns := startNameServer(t, p.version)
	old := startBroker(t, java.Options{Version: p.version, NameServer: ns.Addr})
	s := startAdminShell(t, p.version, ns.Addr)
	s.await("clusterList", "broker-a +0 ")
	s.want("updateTopic -b "+old.Addr+" -t Orders -r 1 -w 1", "success")
	p.send(p.connect(old.Addr), "Orders", "backlog", 5)

	c := startNodes(t, cluster.Options{Size: 3, Set: []string{"brokerName=broker-b", "dLegerElectionTimeout=5000", "namesrvAddr=" + ns.Addr}})
	awaitListed(t, ns.Addr, "broker-b", c)
	s.want("updateTopic -b "+c.Nodes[0].Listen+" -t Orders -r 1 -w 1 -p 4", "success")
	s.await("topicRoute -t Orders", "broker-a", "broker-b")
	s.want("#consume readers Orders")
	s.await("consumerProgress -g readers", `^Orders +broker-b +0 +0 +0 `)
	s.want("updateTopic -b "+c.Nodes[0].Listen+" -t Orders -r 1 -w 1 -p 6", "success")
	s.await("topicRoute -t Orders", `(?s)("perm":6.*){2}`)

	s.want("updateBrokerConfig -b "+old.Addr+" -k brokerPermission -v 4", "success")
	for i := range 6 { // whether or not the producer's route says so yet
		s.want(fmt.Sprintf("#send Orders key-%d body", i), "^SEND_OK .* broker-b ")
	}
	s.await("consumerProgress -g readers", `^Orders +broker-a +0 +5 +5 `, `^Orders +broker-b +0 +6 +6 `)
	s.want("#stop")
}
