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
	}
}
