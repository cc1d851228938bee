package jepsenlike

import (
	"context"

	"dlnode/test/faults"
	"dlnode/test/jepsen-like/history"
)

var changeKinds = []kind{
	{"new address", 0, oneOrAll, plain(readdress)},
	{"master lost, slave promoted", classicOnly | alone | stalls, []target{leader}, plain(promote)},
}

// promote follows docs/classic.md for a master that is gone for good.
func promote(r *round, victims nodes) {
	old, begin := victims[0], r.now()
	r.kill(victims)
	record(r, &r.history.Hazards, history.Hazard{Span: r.since(begin), SparesSends: r.role == "SYNC_MASTER"})
	r.master = r.rest(victims)[0]
	r.patiently("promote", func(ctx context.Context) error { return r.master.Client.Promote(ctx, r.role == "SYNC_MASTER", true) })
	r.openDoors()
	r.must(faults.Wipe(old.Store))
	r.configure(old)
	r.configure(r.master)
}
