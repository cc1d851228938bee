package broker

import "testing"

func TestEveryRequestHasARule(t *testing.T) {
	for code := range handlers {
		if rules[code].who == nobody {
			t.Errorf("request code %d has no entry in rules, so access control refuses it", code)
		}
	}
	for code := range rules {
		if handlers[code] == nil {
			t.Errorf("request code %d has a rule, but no handler", code)
		}
	}
}
