// Package security_test runs dlnode processes with access control and TLS, against the stock Go client and the CLI.
package security_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/certs"
	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/test/cluster"
	"dlnode/test/stock"
)

var binary string

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	os.Exit(cluster.MainForStockClient(m.Run, &binary))
}

const (
	topic    = "Orders"
	patience = 90 * time.Second

	// Each secret is its account's name and this.
	secretEnd = "-hunter2"
	accounts  = `accounts:
  - accessKey: operator
    secretKey: operator-hunter2
    admin: true
  - accessKey: shop
    secretKey: shop-hunter2
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - Orders=PUB|SUB
    groupPerms:
      - billing=SUB
  - accessKey: guest
    secretKey: guest-hunter2
    defaultGroupPerm: SUB
`
)

var smallFiles = []string{"mappedFileSizeCommitLog=8388608", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000"}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

// site is a running group, or a master and its slave.
type site struct {
	*cluster.Cluster
	t            *testing.T
	ctx          context.Context
	dir, aclFile string
	tls          certs.Source // of the test's own clients
}

// plan makes a site with access control. It starts nothing.
func plan(t *testing.T, classic bool, tls certs.Source, settings ...string) *site {
	s := &site{t: t, dir: t.TempDir(), tls: tls}
	s.aclFile = filepath.Join(s.dir, "plain_acl.yml")
	s.writeACL(accounts)
	o := cluster.Options{Binary: binary, Dir: s.dir, Size: 3, Set: slices.Concat(smallFiles, []string{"aclEnable=true", "aclFile=" + s.aclFile, cluster.Steady}, settings)}
	if classic {
		o.Size, o.Master = 2, "SYNC_MASTER"
	}
	var err error
	s.Cluster, err = cluster.New(o)
	testutil.Must(t, err)
	t.Cleanup(func() {
		testutil.Must(t, s.Close())
		for _, n := range s.Nodes {
			if log := s.log(n); strings.Contains(log, secretEnd) {
				t.Errorf("%s has logged a secret:\n%s", n.ID, log)
			}
		}
	})
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	for _, n := range s.Nodes {
		n.Client = s.client(n, "operator")
	}
	return s
}

// start returns once topic exists on every node.
func (s *site) start() *site {
	testutil.Must(s.t, s.Heal())
	leader := s.leader()
	s.await(func() error { return leader.Client.CreateTopic(s.ctx, topic, 1) })
	_, err := s.Settle(s.ctx)
	testutil.Must(s.t, err)
	return s
}

func inBothModes(t *testing.T, test func(t *testing.T, classic bool)) {
	t.Parallel()
	for name, classic := range map[string]bool{"group": false, "classic": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, classic)
		})
	}
}

// writeACL renames, so that a node never reads the file between its truncation and its writing.
func (s *site) writeACL(text string) {
	testutil.Must(s.t, os.WriteFile(s.aclFile+".new", []byte(text), 0o600))
	testutil.Must(s.t, os.Rename(s.aclFile+".new", s.aclFile))
}

func (s *site) leader() *cluster.Node {
	s.t.Helper()
	n, err := s.Leader(s.ctx)
	testutil.Must(s.t, err)
	return n
}

func (s *site) follower() *cluster.Node { return s.Others(s.leader())[0] }

func (s *site) await(ready func() error) {
	s.t.Helper()
	testutil.Must(s.t, s.Await(s.ctx, ready))
}

func (s *site) log(n *cluster.Node) string {
	text, _ := os.ReadFile(filepath.Join(s.dir, n.ID+".log")) // a node that never started has none
	return string(text)
}

func (s *site) awaitLog(text string, nodes ...*cluster.Node) {
	s.t.Helper()
	for _, n := range nodes {
		s.await(func() error {
			if log := s.log(n); !strings.Contains(log, text) {
				return fmt.Errorf("%s has not logged %q:\n%s", n.ID, text, log)
			}
			return nil
		})
	}
}

// client signs as an account, unless that is "".
func (s *site) client(n *cluster.Node, account string) *client.Client {
	c, source := client.New(n.Listen), s.tls
	s.t.Cleanup(c.Close)
	c.Dial = func(ctx context.Context, addr string) (*remoting.Client, error) {
		nc, err := certs.Dial(ctx, addr, source)
		if err != nil {
			return nil, err
		}
		conn := remoting.NewClient(nc, nil)
		if account != "" {
			conn.Sign = func(req *remoting.Command) { acl.Sign(req, account, account+secretEnd) }
		}
		return conn, nil
	}
	return c
}

func credentials(account string) primitive.Credentials {
	return primitive.Credentials{AccessKey: account, SecretKey: account + secretEnd}
}

func (s *site) send(p rocketmq.Producer, bodies ...string) error {
	var batch []*primitive.Message
	for _, body := range bodies {
		batch = append(batch, primitive.NewMessage(topic, []byte(body)))
	}
	_, err := p.SendSync(s.ctx, batch...)
	return err
}

// consume starts a push consumer, which fails the body "again" the first time. It returns a wait for bodies.
func (s *site) consume(opts ...consumer.Option) (await func(bodies ...string)) {
	s.t.Helper()
	c, err := rocketmq.NewPushConsumer(append(opts, consumer.WithNsResolver(stock.Resolver(s.Nodes...)), consumer.WithInstance(stock.Instance()),
		consumer.WithGroupName("billing"), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))...)
	testutil.Must(s.t, err)
	var got sync.Map
	testutil.Must(s.t, c.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if got.Store(string(msgs[0].Body), true); string(msgs[0].Body) == "again" && msgs[0].ReconsumeTimes == 0 {
			return consumer.ConsumeRetryLater, nil
		}
		return consumer.ConsumeSuccess, nil
	}))
	testutil.Must(s.t, c.Start())
	s.t.Cleanup(func() { testutil.Must(s.t, c.Shutdown()) })
	return func(bodies ...string) {
		s.t.Helper()
		s.await(func() error {
			for _, body := range bodies {
				if _, ok := got.Load(body); !ok {
					return fmt.Errorf("%q is not consumed", body)
				}
			}
			return nil
		})
	}
}

// run runs the CLI, and returns its output, which is also in any error.
func run(ctx context.Context, env []string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", args, err, out)
	}
	return string(out), err
}
