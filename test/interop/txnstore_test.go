package interop_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/tool/client"
	"dlnode/store"
	"dlnode/test/cluster"
	"dlnode/test/java"
)

// teller is a transactional producer on one connection, to dlnode or to the Java broker.
type teller struct {
	t      *testing.T
	ctx    context.Context
	sends  *client.Client
	conn   *remoting.Client
	mu     sync.Mutex
	checks map[string]int // by body
}

// newTeller answers each check with what verdict makes of the body.
func newTeller(ctx context.Context, t *testing.T, addr string, verdict func(body string) int64) *teller {
	nc, err := (&net.Dialer{}).DialContext(ctx, "tcp", addr)
	testutil.Must(t, err)
	p := &teller{t: t, ctx: ctx, sends: client.New(addr), checks: map[string]int{}}
	p.mu.Lock()
	p.conn = remoting.NewClient(nc, func(req *remoting.Command) {
		if halves, _ := store.Records(req.Body).Messages(); req.Code == remoting.CheckTransaction && len(halves) == 1 {
			p.mu.Lock()
			defer p.mu.Unlock()
			body := string(halves[0].Body)
			p.checks[body]++
			p.end(halves[0].QueueOffset, halves[0].Pos, verdict(body))
		}
	})
	p.mu.Unlock()
	t.Cleanup(p.conn.Close)
	t.Cleanup(p.sends.Close)
	_, err = p.conn.Call(ctx, &remoting.Command{Code: remoting.Heartbeat, Body: []byte(`{"clientID":"one","producerDataSet":[{"groupName":"p"}]}`)})
	testutil.Must(t, err)
	return p
}

func (p *teller) end(offset, pos, outcome int64) {
	req := &remoting.Command{Code: remoting.EndTransaction}
	req.Add("producerGroup", "p")
	req.Add("msgId", "0")
	req.Add("fromTransactionCheck", "false")
	req.AddInt("tranStateTableOffset", offset)
	req.AddInt("commitLogOffset", pos)
	req.AddInt("commitOrRollback", outcome)
	_ = p.conn.Go(req, nil) // one that is lost leads to a check
}

func (p *teller) transact(body string, outcome int64) {
	r, err := p.sends.Send(p.ctx, store.Message{Topic: "Ledger", SysFlag: record.Prepared, Body: []byte(body),
		Properties: store.Properties("").With("TRAN_MSG", "true").With("PGROUP", "p").With("UNIQ_KEY", strings.ReplaceAll(body, " ", "_"))})
	testutil.Must(p.t, err)
	_, pos, err := store.ParseID(r.IDs[0])
	testutil.Must(p.t, err)
	p.end(r.QueueOffset, pos, outcome)
}

func (p *teller) checked() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.checks)
}

// decidedHalves counts the offsets in the op records.
func decidedHalves(ctx context.Context, c *client.Client, version java.Version) (count int) {
	if version == java.V4 { // which has one in each, and lets nobody pull them
		end, _ := c.MaxOffset(ctx, deferred.OpTopic, 0) // the caller asks again
		return int(end)
	}
	ops, _, _ := c.Pull(ctx, deferred.OpTopic, 0, 0, 0) // the caller asks again
	for _, op := range ops {
		count += len(strings.FieldsFunc(string(op.Body), func(r rune) bool { return r == ',' }))
	}
	return count
}

// The store goes from dlnode to Java and back, each time with transactions in every state.
func TestTransactionsCrossBetweenJavaAndDlnode(t *testing.T) {
	t.Parallel()
	t.Run(string(java.V4), func(t *testing.T) { crossTransactions(t, java.V4, true) })
	t.Run(string(java.V5), func(t *testing.T) { crossTransactions(t, java.V5, true) })
	t.Run(string(java.V5)+" stopped before its ops", func(t *testing.T) { crossTransactions(t, java.V5, false) })
}

// 5.x gathers its op records, and drops those that it has when it stops. Until they are written it checks what it has committed.
func crossTransactions(t *testing.T, version java.Version, opsWritten bool) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*jvmLimit)
	defer cancel()
	settings := []string{"mappedFileSizeCommitLog=8388608", "mappedFileSizeConsumeQueue=60000", "maxHashSlotNum=1000", "maxIndexNum=10000",
		"transactionTimeOut=1000", "transactionCheckInterval=300", "transactionCheckMax=10000"}
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: t.TempDir(), Size: 1, Set: settings})
	testutil.Must(t, err)
	defer func() { testutil.Must(t, c.Close()) }()
	node := c.Nodes[0]
	start := func(verdict func(string) int64) *teller {
		testutil.Must(t, node.Start())
		_, err := c.Leader(ctx)
		testutil.Must(t, err)
		return newTeller(ctx, t, node.Listen, verdict)
	}
	await := func(what string, holds func() bool) {
		t.Helper()
		testutil.Must(t, c.Await(ctx, func() error {
			if !holds() {
				return fmt.Errorf("it is not yet so that %s", what)
			}
			return nil
		}))
	}
	awaitOpen := func(p *teller, count int) {
		t.Helper()
		await(fmt.Sprint(count, " are open"), func() bool {
			resp, err := p.conn.Call(ctx, &remoting.Command{Code: remoting.GetRuntimeInfo})
			return err == nil && strings.Contains(string(resp.Body), fmt.Sprintf(`"openTransactions":"%d"`, count))
		})
	}

	p := start(func(string) int64 { return 0 })
	testutil.Must(t, node.Client.CreateTopic(ctx, "Ledger", 1))
	p.transact("ours, open throughout", 0) // so that Java has to read the outcomes after it
	p.transact("ours, committed", record.Committed)
	p.transact("ours, rolled back", record.RolledBack)
	p.transact("ours, for Java to commit", 0)
	awaitOpen(p, 2)
	await("dlnode has checked", func() bool { return p.checked()["ours, for Java to commit"] > 1 })
	testutil.Must(t, node.Stop())

	batching := map[bool]string{true: "transactionOpBatchInterval=50", false: "transactionOpBatchInterval=3600000"}[opsWritten]
	broker := startBroker(t, java.Options{Version: version, NameServer: testutil.Addr(t), Store: node.Store, Set: append(settings, batching)})
	commit := true
	p = newTeller(ctx, t, broker.Addr, func(body string) (outcome int64) {
		if body == "ours, for Java to commit" && commit { // Java would deliver a second commit too
			outcome, commit = record.Committed, false
		}
		return outcome
	})
	p.transact("Java's, committed", record.Committed)
	p.transact("Java's, rolled back", record.RolledBack)
	p.transact("Java's, open", 0)
	await("Java has checked", func() bool {
		total, err := p.sends.MaxOffset(ctx, "Ledger", 0)
		return err == nil && total >= 3 && p.checked()["Java's, open"] > 1 && p.checked()["ours, open throughout"] > 1
	})
	if opsWritten {
		await("Java has written its three ops", func() bool { return decidedHalves(ctx, p.sends, version) >= 5 })
	} else {
		await("Java has checked what it has committed", func() bool { return p.checked()["Java's, committed"] > 0 })
	}
	testutil.Must(t, broker.Stop(ctx))
	if checks := p.checked(); checks["ours, committed"]+checks["ours, rolled back"] > 0 {
		t.Errorf("Java checked %v", checks)
	}

	p = start(func(body string) int64 {
		if strings.HasSuffix(body, "rolled back") {
			return record.RolledBack
		}
		return record.Committed
	})
	awaitOpen(p, 0)
	messages, _, err := node.Client.Pull(ctx, "Ledger", 0, 0, 0)
	testutil.Must(t, err)
	var bodies []string
	for _, m := range messages {
		bodies = append(bodies, string(m.Body))
	}
	want := []string{"Java's, committed", "Java's, open", "ours, committed", "ours, for Java to commit", "ours, open throughout"}
	if slices.Sort(bodies); !slices.Equal(bodies, want) || p.checked()["Java's, committed"] > 0 {
		t.Errorf("the queue has %q, after the checks %v", bodies, p.checked())
	}
}
