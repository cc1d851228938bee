package clientport

import (
	"testing"

	"dlnode/internal/broker"
)

func TestEveryRequestHasARule(t *testing.T) {
	for code, e := range table {
		if e.audience == broker.Nobody {
			t.Errorf("request code %d has no rule, so access control refuses it", code)
		}
	}
}
