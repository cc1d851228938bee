package store

import (
	"errors"
	"testing"

	"dlnode/internal/base/testutil"
)

func TestRecoverTakesOnlyThisNodesPlan(t *testing.T) {
	t.Parallel()
	ns := newNodes(t, 2, func() Options { return small(t.TempDir()) })
	ns.open()
	ns.mustClose()
	s, err := Open(ns.opts[1])
	testutil.Must(t, err)
	ns.stores[1] = s
	plan, err := s.PlanRecovery(ctx)
	testutil.Must(t, err)
	others := plan
	others.ID = "n0" // whose log ends at the same place
	if err := s.Recover(ctx, others); !errors.Is(err, ErrInvalid) {
		t.Fatalf("got %v, want ErrInvalid", err)
	}
	testutil.Must(t, s.Recover(ctx, plan))
	if members := s.Status().Members; len(members) != 1 || members[0].ID != "n1" {
		t.Errorf("members %+v", members)
	}
}
