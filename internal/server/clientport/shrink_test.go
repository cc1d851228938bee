package clientport

import (
	"fmt"
	"testing"

	"dlnode/internal/server/remoting"
)

func TestShrinkStrandsNoSendThatRacesIt(t *testing.T) {
	t.Parallel()
	leader, _ := startGroup(t).roles()
	operator, producer := dial(t, leader), dial(t, leader)
	for i := range 12 {
		name := fmt.Sprint("T", i)
		operator.ok(topicReq(name, 2))
		shrunk := operator.start(topicReq(name, 1))
		if i%2 == 0 { // the send then comes one commit later, as the shrink makes its check
			producer.ok(sendReq("Other", "pause"))
		}
		sent := producer.call(sendReq(name, "late", "queueId", 1))
		shrink := receive(t, shrunk)
		if sent.Code != remoting.Success {
			continue
		}
		if shrink.Code == remoting.Success {
			t.Fatalf("topic %s lost a queue that holds an acknowledged message", name)
		}
		operator.ok(pullReq(name, 0, "queueId", 1))
	}
}
