package broker

import (
	"testing"
	"time"
)

func TestAComplaintIsRepeatedInTheNextWindow(t *testing.T) {
	var c Complaints
	now := time.Now()
	for _, step := range []struct {
		after time.Duration
		want  bool
	}{{0, true}, {complaintWindow - 1, false}, {complaintWindow, true}, {complaintWindow + 1, false}} {
		if got := c.admit(now.Add(step.after), "kind", "cause"); got != step.want {
			t.Errorf("after %v: got %v, want %v", step.after, got, step.want)
		}
	}
}
