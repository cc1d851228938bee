package classic_test

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/test/cluster"
)

func TestSlaveServesEveryAckedMessageAfterItsMasterIsKilled(t *testing.T) {
	for _, flush := range []string{"ASYNC_FLUSH", "SYNC_FLUSH"} {
		t.Run(flush, func(t *testing.T) {
			p := start(t, "flushDiskType="+flush)
			const producers, killAfter, limit = 16, 3000, 5000
			type ack struct {
				client.Receipt
				body string
			}
			var acks [producers][]ack
			var count atomic.Int64
			var load sync.WaitGroup
			for i := range producers {
				load.Go(func() {
					c := client.New(p.master.Listen)
					defer c.Close()
					for n := range limit {
						m := message(i, fmt.Sprint(i, "-", n))
						r, err := c.Send(p.ctx, m)
						if err != nil {
							return
						}
						if r.Code == remoting.Success {
							acks[i] = append(acks[i], ack{r, string(m.Body)})
							count.Add(1)
						}
					}
				})
			}
			p.must(p.Await(p.ctx, func() error {
				if n := count.Load(); n < killAfter {
					return fmt.Errorf("only %d sends are acked", n)
				}
				return nil
			}))
			p.killMaster()
			load.Wait()

			expectAcked := func(n *cluster.Node) {
				for queue := range int32(queues) {
					stored := p.read(n, queue, 0)
					for i := int(queue); i < producers; i += queues {
						for _, a := range acks[i] {
							if stored[a.QueueOffset] != a.body {
								t.Fatalf("%s has %.20q at offset %d of queue %d, want %.20q", n.ID, stored[a.QueueOffset], a.QueueOffset, queue, a.body)
							}
						}
					}
				}
			}
			expectAcked(p.slave)
			p.heal() // a kill takes nothing from the master that it has sent
			p.send(p.master, 1, remoting.Success)
			expectAcked(p.master)
		})
	}
}

func TestSendsReportAFrozenOrDeadSlave(t *testing.T) {
	p := start(t, "slaveTimeout=4000")
	p.send(p.master, 1, remoting.Success)
	p.must(p.slave.Pause())
	p.send(p.master, 1, remoting.FlushSlaveTimeout)
	p.must(p.master.Client.CommitOffset(p.ctx, group, topic, 0, 1))
	p.heal()
	p.send(p.master, 1, remoting.Success)
	p.must(p.slave.Kill())
	p.awaitStatus(p.master, func(s client.Status) bool { return len(s.Members) == 1 })
	p.send(p.master, 1, remoting.SlaveNotAvailable)
	p.heal()
	p.send(p.master, 1, remoting.Success)
	if stored := p.read(p.slave, 0, 0); len(stored) != 5 {
		t.Errorf("the slave has %d of the 5 messages, all of which were stored", len(stored))
	}
}

func TestSlaveNoticesAFrozenMaster(t *testing.T) {
	p := start(t, "haSendHeartbeatInterval=100", "haHousekeepingInterval=4000")
	p.send(p.slave, 1, remoting.Success)
	p.must(p.master.Pause())
	p.awaitStatus(p.slave, func(s client.Status) bool { return strings.Contains(s.Problem, "silent") })
	p.must(p.slave.Client.CommitOffset(p.ctx, group, topic, 0, 1))
	p.heal()
	p.expectOffset(p.slave, 1)
	p.expectOffset(p.master, 1)
}

func TestStaleOffsetDoesNotWin(t *testing.T) {
	p := start(t)
	p.send(p.master, 500, remoting.Success)
	p.must(p.master.Client.CommitOffset(p.ctx, group, topic, 0, 100))
	p.must(p.master.Stop())
	p.expectOffset(p.slave, 100)
	if got := p.read(p.slave, 0, 100); len(got) != 400 {
		t.Fatalf("the slave serves %d messages", len(got))
	}
	p.must(p.slave.Client.CommitOffset(p.ctx, group, topic, 0, 500))
	p.must(p.slave.Kill())
	p.heal()
	p.expectOffset(p.slave, 500)
	p.expectOffset(p.master, 500)

	p.must(cluster.Kill(p.Nodes...))
	p.heal()
	p.expectOffset(p.master, 500)
	p.expectOffset(p.slave, 500)
}

func TestSlaveBehindTheFirstSegmentReseeds(t *testing.T) {
	p := start(t)
	p.send(p.master, 10, remoting.Success)
	p.must(p.slave.Stop())
	p.awaitStatus(p.master, func(s client.Status) bool { return len(s.Members) == 1 })
	p.must(p.master.Client.CreateTopic(p.ctx, "Later", 3))
	p.must(p.master.Client.CommitOffset(p.ctx, group, topic, 0, 7))
	p.send(p.master, 600, remoting.SlaveNotAvailable)

	// One spell in which everything but the last segment expires.
	p.must(p.master.Stop())
	settings := p.master.Set
	p.master.Set = append([]string{"fileReservedTime=0", "cleanResourceInterval=20", "deleteWhen=0;1;2;3;4;5;6;7;8;9;10;11;12;13;14;15;16;17;18;19;20;21;22;23"}, settings...)
	p.must(p.master.Start())
	start := p.awaitStatus(p.master, func(s client.Status) bool { return s.MinOffset == 2*262144 }).MinOffset
	p.must(p.master.Stop())
	p.master.Set = settings
	p.must(p.master.Start())
	p.awaitStatus(p.master, func(client.Status) bool { return true })
	p.send(p.master, 400, remoting.SlaveNotAvailable)

	p.heal()
	retained := p.read(p.master, 0, 0)
	p.killMaster()
	p.awaitStatus(p.slave, func(s client.Status) bool { return s.MinOffset == start })
	if got := p.read(p.slave, 0, int64(1010-len(retained))); len(retained) <= 400 || !maps.Equal(got, retained) {
		t.Errorf("the slave has %d messages, and the master %d", len(got), len(retained))
	}
	if n, err := p.slave.Client.Queues(p.ctx, "Later"); n != 3 {
		t.Errorf("a topic from the expired part has %d queues, %v", n, err)
	}
	p.expectOffset(p.slave, 7)
	p.must(p.slave.Stop())
	if out, err := p.command("verify", "--store", p.slave.Store); err != nil {
		t.Errorf("verify: %v: %s", err, out)
	}
}

func TestFailoverByHand(t *testing.T) {
	p := start(t)
	p.send(p.master, 3, remoting.Success)
	if out, err := p.command("promote", "--server", p.slave.Listen); err == nil || !strings.Contains(out, "--force") {
		t.Fatalf("promotion beside a live master: %v: %s", err, out)
	}
	// The master stores a message alone, and then dies.
	p.must(p.slave.Kill())
	p.awaitStatus(p.master, func(s client.Status) bool { return len(s.Members) == 1 })
	p.send(p.master, 1, remoting.SlaveNotAvailable)
	p.must(p.master.Kill())
	p.must(p.slave.Start())
	p.awaitStatus(p.slave, func(client.Status) bool { return true })
	if out, err := p.command("promote", "--server", p.slave.Listen, "--sync", "--json"); err != nil || !strings.Contains(out, `"role":"master"`) {
		t.Fatalf("promotion: %v: %s", err, out)
	}
	p.master, p.slave = p.slave, p.master
	p.send(p.master, 2, remoting.SlaveNotAvailable)

	p.slave.SetRole("SLAVE", p.master.HAAddr)
	p.must(p.slave.Start())
	p.awaitStatus(p.slave, func(s client.Status) bool { return s.SlaveState == "diverged" })
	if out, err := p.command("status", "--server", p.slave.Listen); err != nil || !strings.Contains(out, "move its store away") || len(p.read(p.slave, 0, 0)) != 4 {
		t.Fatalf("the diverged slave lacks its data, or says: %v: %s", err, out)
	}
	p.send(p.master, 1, remoting.SlaveNotAvailable)
	p.must(p.slave.Stop())
	p.must(os.Rename(p.slave.Store, p.slave.Store+".diverged"))
	p.heal()
	p.send(p.master, 1, remoting.Success)

	// And back, by restarts alone.
	p.must(p.master.Stop())
	p.must(p.slave.Stop())
	p.master, p.slave = p.slave, p.master
	p.master.SetRole("SYNC_MASTER", "")
	p.slave.SetRole("SLAVE", p.master.HAAddr)
	p.heal()
	p.send(p.master, 1, remoting.Success)
	if got := p.read(p.slave, 0, 0); len(got) != 8 {
		t.Errorf("the slave has %d of 8 messages", len(got))
	}
}
