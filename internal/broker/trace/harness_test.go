package trace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/dlnodetest"
	"dlnode/internal/base/testutil"
	"dlnode/internal/node"
	"dlnode/internal/node/config"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/store"
)

const topic = "Orders"

// A site is running nodes, reached through one that does not lead if there is such a one.
type site struct {
	*testing.T
	ctx  context.Context
	addr string
	dial client.Dialer
	node *client.Client
}

func reach(t *testing.T, addr string, dial client.Dialer) *site {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testutil.Patience)
	s := &site{t, ctx, addr, dial, client.New(addr)}
	s.node.Dial = dial
	t.Cleanup(func() {
		cancel()
		s.node.Close()
	})
	return s
}

// calm keeps a loaded machine from causing an election, which could leave a send in doubt.
const calm = "dLegerElectionTimeout=20000"

// Level 1 passes at once, and the others outlast any test.
const levels = "messageDelayLevel=1s 1h 2h"

func startNode(t *testing.T, settings ...string) *site {
	t.Parallel()
	s := reach(t, dlnodetest.StartNode(t, append(settings, levels)...).NameServers()[0], remoting.Dial)
	s.must(s.node.CreateTopic(s.ctx, topic, 2))
	return s
}

// everywhere runs a test through a follower, and through a classic slave.
func everywhere(t *testing.T, test func(*site), settings ...string) {
	t.Parallel()
	settings = append(settings, levels)
	through := func(t *testing.T, addr string) {
		s := reach(t, addr, remoting.Dial)
		s.await(func() error { return s.node.CreateTopic(s.ctx, topic, 2) })
		test(s)
	}
	t.Run("follower", func(t *testing.T) {
		t.Parallel()
		group := dlnodetest.StartGroup(t, append([]string{calm}, settings...)...)
		through(t, group.NameServers()[(group.Leader()+1)%3])
	})
	t.Run("classic", func(t *testing.T) {
		t.Parallel()
		ha := testutil.Addr(t)
		_, port, _ := net.SplitHostPort(ha)
		dlnodetest.StartNode(t, slices.Concat(settings, []string{"haListenPort=" + port})...)
		slave := slices.Concat(settings, []string{"brokerRole=SLAVE", "haMasterAddress=" + ha})
		through(t, startSlave(t, slave))
	})
}

// startSlave returns its address. dlnodetest would wait for it to lead.
func startSlave(t *testing.T, settings []string) string {
	addr := testutil.Addr(t)
	cfg, err := config.Load(config.Flags{Store: t.TempDir(), Listen: addr, Set: append(settings, "mappedFileSizeCommitLog=16777216", "maxHashSlotNum=100", "maxIndexNum=1000")})
	testutil.Must(t, err)
	ended := make(chan error, 1)
	go func() { ended <- node.Run(t.Context(), cfg, hclog.NewNullLogger()) }()
	t.Cleanup(func() { testutil.Must(t, <-ended) })
	return addr
}

func (s *site) must(err error) {
	s.Helper()
	testutil.Must(s, err)
}

func (s *site) await(ready func() error) {
	s.Helper()
	for deadline := time.Now().Add(testutil.Patience); ; time.Sleep(5 * time.Millisecond) {
		if err := ready(); err == nil || time.Now().After(deadline) {
			s.must(err)
			return
		}
	}
}

func (s *site) connect() *remoting.Client {
	s.Helper()
	conn, err := s.dial(s.ctx, s.addr)
	s.must(err)
	s.Cleanup(conn.Close)
	return conn
}

func (s *site) callOn(conn *remoting.Client, code int32, body []byte, fields ...any) {
	s.Helper()
	req := &remoting.Command{Code: code, Body: body}
	for i := 0; i < len(fields); i += 2 {
		req.Add(fields[i].(string), fmt.Sprint(fields[i+1]))
	}
	resp, err := conn.Call(s.ctx, req)
	if s.must(err); resp.Code != remoting.Success {
		s.Fatalf("request %d: code %d: %s", code, resp.Code, resp.Remark)
	}
}

func (s *site) call(code int32, fields ...any) {
	s.Helper()
	conn := s.connect()
	s.callOn(conn, code, nil, fields...)
	conn.Close()
}

type sent struct {
	id          string
	pos, offset int64
}

// send stores a message in queue 0. Its properties are given as NAME=value.
func (s *site) send(properties ...string) sent { return s.sendTo(topic, properties...) }

func (s *site) sendTo(topic string, properties ...string) sent {
	s.Helper()
	m := store.Message{Topic: topic, Body: make([]byte, 1000)}
	for _, p := range properties {
		name, value, _ := strings.Cut(p, "=")
		m.Properties = m.Properties.With(name, value)
	}
	r, err := s.node.Send(s.ctx, m)
	s.must(err)
	return sent{r.IDs[0], s.posOf(r.IDs[0]), r.QueueOffset}
}

func (s *site) posOf(id string) int64 {
	s.Helper()
	_, pos, err := store.ParseID(id)
	s.must(err)
	return pos
}

func (s *site) half(unique string) sent {
	return s.send("UNIQ_KEY="+unique, "TRAN_MSG=true", "PGROUP=tellers")
}

// The outcomes of a transaction.
const commit, rollBack = 8, 12

func (s *site) end(half sent, outcome int) {
	s.Helper()
	s.call(remoting.EndTransaction, "producerGroup", "tellers", "commitLogOffset", half.pos, "tranStateTableOffset", half.offset, "commitOrRollback", outcome)
}

// join puts a consumer online. The subscription is a tag expression, "SQL92 ..." or "BROADCASTING".
func (s *site) join(group, subscription string) *remoting.Client {
	s.Helper()
	return s.subscribe(s.connect(), group, subscription)
}

func (s *site) subscribe(conn *remoting.Client, group, subscription string) *remoting.Client {
	s.Helper()
	model, kind := "CLUSTERING", "TAG"
	if rest, ok := strings.CutPrefix(subscription, "SQL92 "); ok {
		kind, subscription = "SQL92", rest
	} else if subscription == "BROADCASTING" {
		model, subscription = subscription, "*"
	}
	body, err := json.Marshal(map[string]any{"clientID": fmt.Sprintf("%p", conn), "consumerDataSet": []any{map[string]any{
		"groupName": group, "messageModel": model,
		"subscriptionDataSet": []any{map[string]any{"topic": topic, "subString": subscription, "expressionType": kind}},
	}}})
	s.must(err)
	s.callOn(conn, remoting.Heartbeat, body)
	return conn
}

func (s *site) commit(group, topic string, offset int64) {
	s.Helper()
	s.must(s.node.CommitOffset(s.ctx, group, topic, 0, offset))
}

func (s *site) reset(group string, offset int64) {
	s.Helper()
	_, err := s.node.ResetOffsets(s.ctx, client.Reset{Group: group, Topic: topic, To: client.ToOffset(offset)})
	s.must(err)
}

// fail hands a record back, to come again after a delay level, or with -1 never.
func (s *site) fail(group, id string, level int) {
	s.Helper()
	s.call(remoting.SendBack, "group", group, "offset", s.posOf(id), "delayLevel", level)
}

func (v Verdict) summary() string {
	if v.Possible != nil {
		return fmt.Sprint(v.State, v.Possible)
	}
	return string(v.State)
}

// want waits until the trace sums up so: for each message its state, and then group=state.
func (s *site) want(q Query, want string) (found []Message) {
	s.Helper()
	s.await(func() (err error) {
		found, err = Find(s.ctx, s.node, q)
		var each []string
		for _, m := range found {
			words := []string{m.summary()}
			for _, g := range m.Groups {
				words = append(words, g.Group+"="+g.summary())
			}
			each = append(each, strings.Join(words, " "))
		}
		if got := strings.Join(each, "; "); got != want {
			return errors.Join(err, fmt.Errorf("trace of %+v:\n got %s\nwant %s\n%+v", q, got, want, found))
		}
		return err
	})
	return found
}

func (s *site) holds(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q lacks %q", text, part)
		}
	}
}

func (s *site) refused(q Query, part string) {
	s.Helper()
	found, err := Find(s.ctx, s.node, q)
	if err == nil {
		s.Fatalf("trace of %+v found %+v", q, found)
	}
	s.holds(err.Error(), part)
}
