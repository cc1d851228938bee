package clientport

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// warnings collects what brokers log.
type warnings struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *warnings) collect(_ *store.Options, o *options) {
	o.Logger = hclog.New(&hclog.LoggerOptions{Output: &w.text, Mutex: &w.mu, Level: hclog.Warn})
}

func (w *warnings) count(part string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Count(w.text.String(), part)
}

func TestRefusalsThatClientsHideAreLogged(t *testing.T) {
	t.Parallel()
	var log warnings
	c := dial(t, startClassic(t, log.collect))
	c.ok(sendReq("T", "m"))
	for _, answered := range []*remoting.Command{
		pullReq("T", 1), pullReq("T", 99), offsetReq(remoting.QueryConsumerOffset, "T"),
		request(remoting.GetRoute, "topic", "New"), request(remoting.GetProducerConnections, "producerGroup", "p"),
	} {
		receive(t, c.start(answered))
	}
	if n := log.count("refused"); n > 0 {
		t.Errorf("%d ordinary answers were logged", n)
	}

	// Two floods, of one cause and of many, come first.
	for i := range 200 {
		receive(t, c.start(withBody(request(remoting.Heartbeat), heartbeatWith(fmt.Sprint(`"consumeType":`, 10+i)))))
		receive(t, c.start(pullReq(strings.Repeat("x", 1+i%100), 0)))
	}
	receive(t, c.start(withBody(request(remoting.Heartbeat), `{"clientID":"c","consumerDataSet":[{"groupName":"a\nb"}]}`)))
	receive(t, c.start(pullReq("T", 0, "expressionType", "SQL92", "subscription", "(")))
	receive(t, c.start(request(7001)))
	receive(t, c.start(request(7002)))
	if err := c.Go(topicReq("Oneway", -1), nil); err != nil {
		t.Fatal(err)
	}
	c.ok(sendReq("T", "behind the oneway request"))
	for part, want := range map[string]int{
		"consumeType is": 1, "request=heartbeat": 2, "request=pull": causesPerKind + 1,
		"code=7001": 1, "code=7002": 1, "code=17 ": 1, "a\nb": 0,
	} {
		if got := log.count(part); got != want {
			t.Errorf("%q is logged %d times, want %d", part, got, want)
		}
	}
}

func TestMadeUpCodesFromAStrangerShareOneLimitInTheLog(t *testing.T) {
	t.Parallel()
	var log warnings
	c := dial(t, startClassic(t, log.collect, newPolicy(t, accountsFile).on))
	for i := range int32(5 * causesPerKind) {
		c.denied(request(7000 + i))
	}
	if got := log.count("refused a request"); got != causesPerKind {
		t.Errorf("%d refusals are logged, want %d", got, causesPerKind)
	}
}
