package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

func TestMemberWithADamagedTailElectsNobody(t *testing.T) {
	for harm, spoil := range harms {
		t.Run(harm, func(t *testing.T) {
			t.Parallel()
			p := newPatients(t, 3)
			fill(t, p.open(), 0, 30)
			p.checkpoint()
			a := p.index(p.leader())
			b, c := (a+1)%3, (a+2)%3
			p.crash(c)
			rs := fill(t, p.leader(), 30, 32) // only a and b have these
			p.crash(a, b)
			path, off := p.segment(b, rs[0].Pos)
			spoil(t, path, off)
			const timeout = 100 * time.Millisecond
			p.opts[b].ElectionTimeout, p.opts[c].ElectionTimeout = timeout, timeout
			p.start(b, c)
			for until := time.Now().Add(10 * timeout); time.Now().Before(until); time.Sleep(timeout / 10) {
				if st := p.stores[b].Status(); st.Voting || st.Problem == "" || st.Leader != "" || p.stores[c].Status().Leader != "" {
					t.Fatalf("with only the member that lacks the tail: %+v", st)
				}
			}
			p.start(a)
			p.awaitSameLogs()
			expectNumbered(t, p.leader(), 0, 32)
		})
	}
}

func TestDamagedEntryThatWasNeverCommittedIsCut(t *testing.T) {
	t.Parallel()
	p := newPatients(t, 3)
	fill(t, p.open(), 0, 4)
	p.settled()
	s := p.leader()
	a, end := p.index(s), s.log.End()
	p.crash((a+1)%3, (a+2)%3)
	testutil.Must(t, s.PutAsync(&Message{Topic: "T", Body: make([]byte, 3000)}, func(Receipt, error) {}))
	testutil.Eventually(t, "the leader has synced it", func() bool { return s.log.Durable() > end+3000 })
	p.crash(a)
	p.flip(a, end+1000)
	p.start((a+1)%3, (a+2)%3)
	fill(t, p.leader(), 4, 6)
	p.start(a)
	p.expectWhole(0, 6)
}

func TestEveryCopyBadPastTheCheckpointHoldsAllNodes(t *testing.T) {
	eachOf(t, replicated, func(t *testing.T, p *patients) {
		rs := fill(t, p.open(), 0, 30)
		p.settled()
		p.crash(p.all()...)
		for i := range p.stores {
			p.flip(i, rs[20].Pos+atBody)
		}
		p.start(p.all()...)
		for _, s := range p.stores {
			testutil.Eventually(t, "the node says which message is lost", func() bool {
				d := s.Status().Damage
				return len(d) == 1 && d[0].Everywhere && slices.Equal(d[0].Messages, []MessageRun{{Topic: "T", QueueID: 0, From: 10, To: 11}})
			})
			if _, err := s.Put(ctx, numbered(0)); !errors.Is(err, ErrNotLeader) {
				t.Errorf("a put: %v", err)
			}
		}
		p.flip(1, rs[20].Pos+atBody)
		p.expectWhole(0, 30)
	})
}

func TestPowerCutDuringARepairLosesNothing(t *testing.T) {
	t.Parallel()
	for calls := range 12 {
		t.Run(fmt.Sprint(calls), func(t *testing.T) {
			eachOf(t, replicated, func(t *testing.T, p *patients) {
				rs := fill(t, p.open(), 0, 60)
				p.settled()
				p.crash(1)
				for _, n := range []int{5, 25, 45} {
					path, off := p.segment(1, rs[n].Pos)
					harms["short file"](t, path, off)
				}
				p.disks[1].CutPowerAfter(3 + 2*calls)
				if s, err := Open(p.opts[1]); err == nil {
					testutil.Eventually(t, "the power is cut, or the log whole", func() bool {
						_, err := simdisk.FS.List(p.opts[1].Dir)
						return err != nil || !s.log.AwaitingRepair()
					})
					p.disks[1].CutPowerAfter(0)
					_ = s.Close() // it has no disk
				}
				p.disks[1].Reboot(uint64(calls))
				p.start(1)
				p.expectWhole(0, 60)
			})
		})
	}
}

func TestDeletingTheMarkGivesUpATailThatNobodyHas(t *testing.T) {
	eachOf(t, map[string]int{"classic": 0, "classic pair": pair, "raft of three": 3}, func(t *testing.T, p *patients) {
		rs := fill(t, p.open(), 0, 30)
		p.settled()
		p.crash(p.all()...)
		for i := range p.stores {
			p.flip(i, rs[20].Pos+atKeys)
		}
		if len(p.stores) == 1 {
			if _, err := Open(p.opts[0]); !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), fmt.Sprint("pos ", rs[20].Pos)) {
				t.Fatalf("without a peer: %v", err)
			}
		}
		for _, o := range p.opts {
			testutil.Must(t, simdisk.FS.Remove(o.Dir+"/state/durable"))
		}
		p.start(p.all()...)
		p.expectWhole(0, 20)
	})
}
