package dlnodetest_test

import (
	"fmt"
	"testing"

	"dlnode/dlnodetest"
)

// inTest runs f as a test of its own. An example has no testing.T; in your test, use that.
func inTest(f func(t testing.TB)) {
	testing.Benchmark(func(b *testing.B) {
		f(b)
		b.SkipNow() // once is enough
	})
}

func ExampleStartNode() {
	inTest(func(t testing.TB) {
		mq := dlnodetest.StartNode(t, "enablePropertyFilter=true")
		mq.CreateTopic("Orders", 4)

		// Give these to a stock client, as with producer.WithNameServer.
		fmt.Println(len(mq.NameServers()), "address")
	})
	// Output: 1 address
}

func ExampleStartGroup() {
	inTest(func(t testing.TB) {
		mq := dlnodetest.StartGroup(t)
		mq.CreateTopic("Orders", 4)

		// Stop the leader while your producers and consumers run.
		first := mq.Leader()
		mq.Stop(first)
		fmt.Println("another node leads:", mq.Leader() != first)
		mq.Start(first)
	})
	// Output: another node leads: true
}
