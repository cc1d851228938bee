package interop_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"dlnode/internal/storage/deferred"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/java"
)

// awaitSlave waits until a synchronous master answers SEND_OK.
func (p peerTest) awaitSlave(master *client.Client) {
	p.Helper()
	p.await(func() error {
		r, err := master.Send(p.ctx, store.Message{Topic: "Warm", Body: []byte("up")})
		if err == nil && r.Code != 0 {
			err = fmt.Errorf("a send gets code %d", r.Code)
		}
		return err
	})
}

func TestJavaSlaveFollowsDlnode(t *testing.T) {
	eachPeerVersion(t, func(p peerTest) {
		ns := startNameServer(p, p.version)
		n := p.node("namesrvAddr="+ns.Addr, "vipChannelEnabled=true", "messageDelayLevel=1s 1h")
		n.SetRole("ASYNC_MASTER", "")
		p.start(n)
		for _, name := range []string{"PeerOrders", "PeerDelayed", "PeerProbe", "PeerGone", "Warm"} {
			p.topic(n.Client, name, 3)
		}
		p.group(n.Client, "PeerGroup", 5)
		p.send(n.Client, "PeerOrders", "before", 130)
		p.send(n.Client, "PeerDelayed", "b", 2, "DELAY", "2")
		p.send(n.Client, "PeerDelayed", "a", 2, "DELAY", "1")
		p.awaitEnd(n.Client, "PeerDelayed", 2)
		p.must(n.Client.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 123))
		j := startBroker(p, java.Options{Version: p.version, NameServer: ns.Addr, Set: slices.Concat(peerFiles, []string{
			"brokerRole=SLAVE", "brokerId=1", "slaveReadEnable=true", "messageDelayLevel=1s 1s",
		})})
		jc := p.connect(j.Addr)
		p.awaitEnd(jc, "PeerOrders", 130)
		p.send(n.Client, "PeerOrders", "async", 300)
		p.awaitView(jc, p.view(n.Client, "PeerOrders"), "PeerOrders")
		p.await(func() error {
			saved, err := os.ReadFile(filepath.Join(j.Store, "config", "delayOffset.json"))
			if !bytes.Contains(saved, []byte("1:2")) {
				return fmt.Errorf("the slave's delay progress is %s, %w", saved, err)
			}
			return nil
		})
		if p.version == java.V4 { // 5.x asks again only after a minute
			p.must(n.Client.DeleteTopic(p.ctx, "PeerGone"))
			p.must(n.Client.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 400))
			p.awaitView(jc, p.view(n.Client, "PeerOrders"), "PeerOrders")
		}

		p.Log("a synchronous master, which is killed")
		p.must(n.Stop())
		n.SetRole("SYNC_MASTER", "")
		n.Set = append(n.Set, "slaveTimeout=30000")
		p.start(n)
		p.awaitSlave(n.Client)
		p.send(n.Client, "PeerOrders", "sync", 300) // each SEND_OK is the slave's word
		want := p.view(n.Client, "PeerOrders")
		p.must(n.Kill())
		p.awaitView(jc, want, "PeerOrders")

		p.Log("the slave becomes the master")
		p.must(j.Stop(p.ctx))
		j.Set = slices.Concat(peerFiles, []string{"messageDelayLevel=1s 1s"})
		p.must(j.Start(p.ctx))
		p.expectDelivered(jc, "PeerDelayed", []string{"1", "2"}, "a0", "a1", "b0", "b1")
	})
}

func TestDlnodeSlaveFollowsJava(t *testing.T) {
	eachPeerVersion(t, func(p peerTest) {
		ns := startNameServer(p, p.version)
		settings := slices.Concat(peerFiles, []string{"messageDelayLevel=1s 1h", "slaveReadEnable=true"})
		j := startBroker(p, java.Options{Version: p.version, NameServer: ns.Addr, Set: settings})
		jc := p.connect(j.Addr)
		for _, name := range []string{"PeerOrders", "PeerDelayed", "PeerProbe", "PeerAgain", "PeerGone", "Warm"} {
			p.topic(jc, name, 3)
		}
		p.group(jc, "PeerGroup", 5)
		p.send(jc, "PeerOrders", "before", 300)
		p.send(jc, "PeerAgain", "old", 3)
		p.send(jc, "PeerGone", "gone", 1)

		n := p.node("namesrvAddr="+ns.Addr, "messageDelayLevel=1s 1s")
		n.SetRole("SLAVE", "")
		p.start(n)
		p.send(jc, "PeerOrders", "async", 300, "note", "ends in\x00")
		p.awaitEnd(jc, "PeerOrders", 600)
		p.must(jc.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 123))
		p.awaitView(n.Client, p.view(jc, "PeerOrders"), "PeerOrders")

		p.Log("a synchronous master, and addresses in place of the name server")
		p.must(n.Kill())
		p.must(j.Stop(p.ctx))
		j.Set = slices.Concat(settings, []string{"brokerRole=SYNC_MASTER", "slaveTimeout=30000"})
		p.must(j.Start(p.ctx))
		n.Set = slices.Concat(peerFiles, []string{"masterAddress=" + j.Addr, "messageDelayLevel=1s 1s"})
		n.SetRole("SLAVE", j.HAAddr)
		p.start(n)
		p.awaitSlave(jc)
		p.must(jc.DeleteTopic(p.ctx, "PeerAgain"))
		p.must(jc.DeleteTopic(p.ctx, "PeerGone"))
		p.topic(jc, "PeerAgain", 1)
		p.send(jc, "PeerAgain", "new", 2)
		p.send(jc, "PeerOrders", "sync", 300)
		p.awaitEnd(jc, "PeerOrders", 900)
		p.must(jc.CommitOffset(p.ctx, "PeerGroup", "PeerOrders", 0, 789))
		p.awaitView(n.Client, p.view(jc, "PeerOrders"), "PeerOrders")

		if p.version == java.V5 {
			p.topic(jc, "Timed", 1)
			p.send(jc, "Timed", "waiting", 2, "TIMER_DELAY_SEC", "3600")
			p.send(jc, "Timed", "fired", 3, "TIMER_DELAY_SEC", "1")
			p.awaitEnd(n.Client, "Timed", 3)
		}

		p.Log("the master dies just after a delivery")
		p.send(jc, "PeerDelayed", "b", 2, "DELAY", "2")
		p.send(jc, "PeerDelayed", "a", 2, "DELAY", "1")
		p.awaitEnd(n.Client, "PeerDelayed", 2)
		j.Kill()
		p.must(n.Client.Promote(p.ctx, false, true))
		p.expectDelivered(n.Client, "PeerDelayed", []string{"1", "2"}, "a0", "a1", "b0", "b1")
		if p.version == java.V5 {
			p.awaitEnd(n.Client, deferred.TimerTopic, 2)
			p.expectDelivered(n.Client, "Timed", nil, "fired0", "fired1", "fired2")
		}

		p.Log("what it had only mirrored is in its log now")
		second := p.node()
		second.SetRole("SLAVE", n.HAAddr)
		p.start(second)
		want := p.view(n.Client, "PeerOrders")
		p.awaitEnd(second.Client, "PeerProbe", 2)
		p.must(n.Stop())
		p.must(second.Client.Promote(p.ctx, false, true))
		if p.awaitView(second.Client, want, "PeerOrders"); want.Offsets["PeerOrders"] != 789 || len(want.Topics) != 4 || len(want.Groups) != 1 {
			p.Errorf("after the promotion: %+v, %+v, %v", want.Topics, want.Groups, want.Offsets)
		}
		p.verify(n)
	})
}
