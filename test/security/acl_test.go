package security_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"dlnode/internal/base/testutil"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/stock"
)

var order = store.Message{Topic: topic, Body: []byte("order")}

func TestStockClientWithACL(t *testing.T) {
	inBothModes(t, func(t *testing.T, classic bool) {
		s := plan(t, classic, nil, "messageDelayLevel=1s 1s 1s").start()
		shop := credentials("shop")
		shop.SecurityToken = "a token"
		p := stock.Producer(s.t, s.Nodes, producer.WithCredentials(shop))
		for _, bodies := range [][]string{{"a"}, {"b"}, {"c", "d"}, {"again"}} { // in a group, half go through a follower
			s.await(func() error { return s.send(p, bodies...) })
		}
		s.consume(consumer.WithCredentials(shop))("a", "b", "c", "d", "again")
		s.await(func() error {
			if n, err := s.follower().Client.MaxOffset(s.ctx, "%RETRY%billing", 0); err != nil || n == 0 {
				return errors.Join(errors.New("nothing was sent back"), err)
			}
			return nil
		})

		wrong := primitive.Credentials{AccessKey: "shop", SecretKey: "guest" + secretEnd}
		swapped := primitive.Credentials{AccessKey: shop.SecretKey, SecretKey: shop.AccessKey}
		wantError(t, s.send(stock.Producer(s.t, s.Nodes), "x"), "access denied: the request has no access key")
		wantError(t, s.send(stock.Producer(s.t, s.Nodes, producer.WithCredentials(wrong)), "x"), "the signature does not match")
		wantError(t, s.send(stock.Producer(s.t, s.Nodes, producer.WithCredentials(swapped)), "x"), "no account has")
		wantError(t, s.send(stock.Producer(s.t, s.Nodes, producer.WithCredentials(credentials("guest"))), "x"), `no PUB permission on topic "Orders"`)

		// This client does not sign the request, though it could.
		tool, err := admin.NewAdmin(admin.WithResolver(stock.Resolver(s.Nodes...)), admin.WithCredentials(credentials("operator")))
		testutil.Must(t, err)
		list, err := tool.FetchAllTopicList(s.ctx)
		if testutil.Must(t, err); !slices.Contains(list.TopicList, topic) {
			t.Errorf("topics: %q", list.TopicList)
		}
	})
}

func TestRulesAreReloaded(t *testing.T) {
	inBothModes(t, func(t *testing.T, classic bool) {
		s := plan(t, classic, nil).start()
		follower := s.follower()
		shop, guest := s.client(follower, "shop"), s.client(follower, "guest")
		sends := func(c *client.Client) func() error {
			return func() error {
				_, err := c.Send(s.ctx, order)
				return err
			}
		}
		s.await(sends(shop))
		wantError(t, sends(guest)(), "access denied")

		for _, broken := range []struct {
			why    string
			change func()
		}{
			{"line 5: an account needs", func() { s.writeACL(accounts[:strings.Index(accounts, "-hunter2\n    defaultTopicPerm")]) }},
			{"has become empty", func() { s.writeACL("") }},
			{"no such file", func() { testutil.Must(t, os.Remove(s.aclFile)) }},
		} {
			broken.change()
			s.awaitLog(broken.why, s.Nodes...)
			s.await(sends(shop))
			wantError(t, sends(guest)(), "access denied")
		}

		// The CLI's pulls are those of the group TOOLS_CONSUMER.
		s.writeACL(strings.Replace(accounts, "billing=SUB", "TOOLS_CONSUMER=SUB", 1))
		s.awaitLog("reloaded the ACL rules", s.Nodes...)
		reader := s.client(follower, "shop")
		_, end, err := reader.Pull(s.ctx, topic, 0, 0, 0)
		testutil.Must(t, err)
		ended := make(chan error, 1)
		go func() {
			for err == nil {
				_, end, err = reader.Pull(s.ctx, topic, 0, end, patience)
			}
			ended <- err
		}()
		s.writeACL(strings.Replace(accounts, "      - Orders=PUB|SUB\n", "", 1) + "    topicPerms: [Orders=PUB]\n")
		select {
		case err := <-ended:
			t.Log("the pull ended with:", err)
		case <-time.After(patience / 2): // it would end by itself after a minute
			t.Fatal("a parked pull outlives its right")
		}
		s.await(sends(guest))
		wantError(t, sends(shop)(), "access denied")
	})
}
