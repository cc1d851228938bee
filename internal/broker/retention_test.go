package broker

import (
	"strings"
	"testing"

	"dlnode/internal/base/schema"
	"dlnode/internal/base/testutil"
	"dlnode/internal/broker/members"
	"dlnode/internal/storage/retention"
)

func TestResetWaitsForADeletionThatIsBeingDecided(t *testing.T) {
	t.Parallel()
	c := connect(t, open(t))
	for range 100 {
		c.send(strings.Repeat("x", 4<<10))
	}
	succeeds(t, start(c, SetGroup, GroupUpdate{Group: schema.NewGroup("g")}))
	succeeds(t, start(c, ResetOffsets, Reset{Group: "g", Topic: "T", QueueID: -1, Offset: -1, Timestamp: -1, Forwards: true}))
	var reset <-chan outcome[[]members.QueueOffset]
	testutil.Must(t, retentionReaders{c.b}.Decide(t.Context(), func(unread []retention.Unread) {
		reset = start(c, ResetOffsets, Reset{Group: "g", Topic: "T", Forwards: true})
		if err := c.b.store.Trim(c.b.store.Status().MaxPos); err != nil || len(unread) > 0 {
			t.Errorf("unread: %v; trim: %v", unread, err)
		}
	}))
	if (<-reset).err == nil {
		t.Error("the group was moved back to a message that was being deleted")
	}
}
