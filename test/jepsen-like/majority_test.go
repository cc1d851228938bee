package jepsenlike

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/test/cluster"
	"dlnode/test/jepsen-like/history"
)

// TestWithoutAMajority leaves a leader alone with writes that it cannot commit,
// and then lets the others carry on without it.
func TestWithoutAMajority(t *testing.T) {
	r := scratchRound(t, shape{size: 3, flush: "SYNC_FLUSH"}, binary)
	// The lone leader keeps its role, and takes writes, for an election timeout.
	r.extra = []string{"dLegerElectionTimeout=3500"}
	mustPass(t, r, func() {
		head := r.leader()
		others := r.cluster.Others(head)
		r.kill(others)
		begin := r.now()
		r.burst()
		r.checkTailIsHidden(head)
		r.kill(nodes{head})
		r.start(others[:1])
		r.status(others[0])
		r.burst()
		r.linger(time.Second, 2*time.Second)
		r.noteOutage(begin)
		r.start(others[1:])
		r.awaitProgress()
		r.removeFaults()
		r.awaitRecovery()
	})
}

func TestSingleNode(t *testing.T) {
	for _, mode := range []string{"SYNC_FLUSH", "ASYNC_FLUSH"} {
		t.Run(mode, func(t *testing.T) {
			r := scratchRound(t, shape{size: 1, flush: mode}, binary)
			mustPass(t, r, func() {
				for _, k := range kindsNamed("^(kill|SIGTERM|crash in (recovery|checkpoint)|power cut with torn writes)$") {
					r.strike(k)
				}
			})
		})
	}
}

// checkTailIsHidden waits until a lone leader's files hold records that it has
// not committed, and asks for some by position. Pulls are the load's part.
func (r *round) checkTailIsHidden(head *cluster.Node) {
	var hidden []int64
	r.await("take a write", func(context.Context) error {
		status := r.status(head)
		log, err := readLog(segmentDir(head), 0, status.MaxOffset)
		if err != nil {
			return err
		}
		for pos := status.CommittedOffset; pos+8 <= status.MaxOffset; pos++ {
			if string(log[pos+4:pos+8]) == recordMagic {
				hidden = append(hidden, pos)
			}
		}
		if len(hidden) == 0 {
			return fmt.Errorf("no record is uncommitted: %+v", status)
		}
		return nil
	})
	// All at once, since a node that has stepped down holds each miss for a leader.
	ctx, cancel := context.WithTimeout(context.Background(), r.patience)
	defer cancel()
	var lookups sync.WaitGroup
	defer lookups.Wait()
	for _, pos := range hidden[max(len(hidden)-16, 0):] {
		lookups.Go(func() {
			c := client.New(head.Listen)
			defer c.Close()
			found, err := c.Lookup(ctx, pos)
			if client.HasCode(err, remoting.SystemError) {
				return // not found
			}
			status, statusErr := c.Status(ctx) // a follower's last reply may have come in since
			if err := errors.Join(err, statusErr); err != nil {
				r.violate(history.Stuck, "%v", err)
			} else if pos >= status.CommittedOffset {
				r.violate(history.NoMajority, "%s served %+v, past its committed %d", head.ID, observe(found), status.CommittedOffset)
			}
		})
	}
}

// recordMagic follows the size that starts each record.
const recordMagic = "\xDA\xA3\x20\xA7"
