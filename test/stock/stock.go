// Package stock points RocketMQ's Go client at the nodes of a test.
package stock

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
)

// Resolver has the nodes as its name servers.
func Resolver(nodes ...*cluster.Node) primitive.NsResolver {
	var addrs []string
	for _, n := range nodes {
		addrs = append(addrs, n.Listen)
	}
	return primitive.NewPassthroughResolver(addrs)
}

var instances atomic.Int32

// Instance keeps clients apart, which would otherwise share one id, its connections and its account.
func Instance() string { return fmt.Sprint("client", instances.Add(1)) }

// Producer starts a patient producer, which ends with the test.
func Producer(t *testing.T, nodes []*cluster.Node, opts ...producer.Option) rocketmq.Producer {
	t.Helper()
	p, err := rocketmq.NewProducer(append(opts,
		producer.WithSendMsgTimeout(testutil.Patience), producer.WithNsResolver(Resolver(nodes...)), producer.WithInstanceName(Instance()))...)
	testutil.Must(t, err)
	testutil.Must(t, p.Start())
	t.Cleanup(func() { testutil.Must(t, p.Shutdown()) })
	return p
}
