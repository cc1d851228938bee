package stockclient_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/test/stock"
)

// bookkeeper decides a transaction by its body. Those that begin with "ask" wait for a check.
type bookkeeper struct{ answering atomic.Bool }

func verdictOn(body []byte) primitive.LocalTransactionState {
	if strings.Contains(string(body), "commit") {
		return primitive.CommitMessageState
	}
	return primitive.RollbackMessageState
}

func (*bookkeeper) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	if strings.HasPrefix(string(m.Body), "ask") {
		return primitive.UnkonwnState
	}
	return verdictOn(m.Body)
}

func (b *bookkeeper) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	if !b.answering.Load() || m.Topic != topic {
		return primitive.UnkonwnState
	}
	return verdictOn(m.Body)
}

func (s *site) awaitOpenTransactions(count int) {
	s.t.Helper()
	s.await(func() error {
		c, err := remoting.Dial(s.ctx, s.leader().Listen)
		if err != nil {
			return err
		}
		defer c.Close()
		resp, err := c.Call(s.ctx, &remoting.Command{Code: remoting.GetRuntimeInfo})
		if want := fmt.Sprintf(`"openTransactions":"%d"`, count); err == nil && !strings.Contains(string(resp.Body), want) {
			err = fmt.Errorf("no %s in %s", want, resp.Body)
		}
		return err
	})
}

// In a group half the sends, and their outcomes, go to the follower that the route's alias names.
func TestTransactionsEndAtOnceOrWhenChecked(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		testutil.Must(t, s.leader().Client.CreateTopic(s.ctx, topic, queues))
		books := new(bookkeeper)
		p, err := rocketmq.NewTransactionProducer(books,
			producer.WithNsResolver(stock.Resolver(s.Nodes...)), producer.WithInstanceName(stock.Instance()), producer.WithGroupName("tellers"),
			producer.WithSendMsgTimeout(patience))
		testutil.Must(t, err)
		testutil.Must(t, p.Start())
		t.Cleanup(func() { testutil.Must(t, p.Shutdown()) })
		var committed []string
		for _, kind := range []string{"commit", "drop", "ask, commit", "ask, drop"} {
			for i := range 2 * queues {
				body := fmt.Sprint(kind, i, strings.Repeat(" ", i/7*5000)) // the last is compressed
				res, err := p.SendMessageInTransaction(s.ctx, message(body))
				if testutil.Must(t, err); res.Status != primitive.SendOK {
					t.Fatalf("send: %v", res)
				}
				if strings.Contains(kind, "commit") {
					committed = append(committed, body)
				}
			}
		}
		s.awaitOpenTransactions(4 * queues)
		if len(s.Nodes) > 1 {
			testutil.Must(t, s.leader().Kill())
		}
		books.answering.Store(true)
		s.awaitOpenTransactions(0)
		if stored, err := s.sum(remoting.GetMaxOffset); err != nil || stored != int64(len(committed)) {
			t.Errorf("%d messages are stored (%v), want %d", stored, err, len(committed))
		}
		testutil.Must(t, s.Heal())
		s.awaitBodies(committed, s.consume(everything))
	}, "transactionTimeOut=0", "transactionCheckInterval=200", "transactionCheckMax=100000")
}

func TestTimedMessageComesAtItsTime(t *testing.T) {
	inBothModes(t, func(t *testing.T, s *site) {
		p, due := stock.Producer(s.t, s.Nodes), time.Now().Add(2*time.Second)
		s.send(p, message("far").WithDelayTimestamp(due.Add(71*time.Hour)))
		s.send(p, message("near").WithDelayTimestamp(due))
		if got := s.awaitBodies([]string{"near"}, s.consume(everything)); len(got) != 1 || got["near"].StoreTimestamp < due.UnixMilli() {
			t.Errorf("got %v, due at %d", got, due.UnixMilli())
		}
	})
}
