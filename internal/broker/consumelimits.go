package broker

import (
	"cmp"
	"time"
)

// consumeLimits bound what consumers and producers can make a node keep. Tests lower them.
type consumeLimits struct {
	groups  int
	offsets int
	locks   int
	// These two are in bytes, for all connections together.
	parked      int64
	memberships int64
	// remade is for how long a queue that was made again expects offsets of the old one.
	remade time.Duration
	// slowRead is the mean time of a connection's reads from which its pulls are set aside.
	slowRead time.Duration
	// rejoin is how long a member's filter outlasts the leader's knowledge of it. Clients send a heartbeat every 30 s.
	rejoin time.Duration
	// unserved is how long a queue may have no owner. Clients fetch routes every 30 s, and rebalance every 20 s.
	unserved time.Duration
	// young is how near the log's end a queue must begin to be young, in bytes.
	young int64
}

func (l consumeLimits) withDefaults() consumeLimits {
	return consumeLimits{
		groups:      cmp.Or(l.groups, 50_000),
		offsets:     cmp.Or(l.offsets, 1_000_000),
		locks:       cmp.Or(l.locks, 100_000),
		parked:      cmp.Or(l.parked, 512<<20),
		memberships: cmp.Or(l.memberships, 512<<20),
		remade:      cmp.Or(l.remade, 10*time.Minute),
		slowRead:    cmp.Or(l.slowRead, defaultSlowRead),
		rejoin:      cmp.Or(l.rejoin, 35*time.Second),
		unserved:    cmp.Or(l.unserved, time.Minute),
		young:       cmp.Or(l.young, youngQueueBytes),
	}
}
