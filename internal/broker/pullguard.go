package broker

import (
	"context"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/store"
)

// guardPeriod is how often a pull that waits at another member's message looks whether that member is still there.
const guardPeriod = 100 * time.Millisecond

// readGuarded reads for a pull, up to the first message that the pull rejects and another member of
// its group takes. If that is the very next, the result is that of a queue's end, and p.blocked is set.
//
// A member's subscription is in the log before its heartbeat is answered, and so before the messages
// that were sent after that. A guard that is unchanged after the read therefore held for all that was read.
func (c *conn) readGuarded(p *pull, buf []byte) (res store.GetResult, took time.Duration, err error) {
	for {
		get, stop := p.get, int64(-1)
		if get.Buffer = buf; p.guard != nil {
			own, others := p.filter.Matcher(), p.guard.Matcher()
			get.Filter = store.Filter{Tags: p.guard.Tags(p.filter), Match: func(m *store.Message) bool {
				if stop < 0 && own(string(m.Properties)) {
					return true
				}
				if stop < 0 && others(string(m.Properties)) {
					stop = m.QueueOffset
				}
				return false
			}}
		}
		res, took, err = c.readPermitted(p, get)
		if guard := c.b.guardOf(p); !guard.Equal(p.guard) {
			p.guard, p.get.Offset = guard, p.asked // what it has passed while it was parked is judged again
			continue
		}
		if p.blocked = stop == get.Offset; p.blocked {
			res.Status = store.OffsetOverflowOne
		}
		if stop >= 0 {
			res.NextOffset = stop
		}
		return res, took, err
	}
}

// awaitChance returns once reading for a parked pull may give something new.
func (c *conn) awaitChance(ctx context.Context, p *pull) error {
	if !p.blocked {
		return c.b.store.WaitMessage(ctx, p.get.Topic, p.get.QueueID, p.get.Offset)
	}
	for wait.Sleep(ctx, guardPeriod) && c.b.guardOf(p).Equal(p.guard) {
	}
	return ctx.Err()
}
