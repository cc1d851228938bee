package broker

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/testutil"
	"dlnode/internal/broker/refusal"
	"dlnode/store"
)

func TestOpenRefusesBadOptions(t *testing.T) {
	t.Parallel()
	good := open(t).opts
	for key, spoil := range map[string]func(*Options){
		"maxMessageSize":        func(o *Options) { o.MaxMessageSize = 16 << 20 },
		"defaultTopicQueueNums": func(o *Options) { o.DefaultTopicQueues = -1 },
		"brokerPermission":      func(o *Options) { o.Permission = 8 },
		"defaultQueryMaxNum":    func(o *Options) { o.UniqueKeyQueryCount = -1 },
		"brokerClusterName":     func(o *Options) { o.ClusterName = "a\x02DELAY\x011" },
	} {
		opts := good
		spoil(&opts)
		if _, err := Open(opts); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("got %v, want an error about %s", err, key)
		}
	}
}

func TestARequestWithoutARuleIsDenied(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "acl.yml")
	testutil.Must(t, os.WriteFile(file, []byte("accounts: [{accessKey: root, secretKey: rootroot, admin: true}]"), 0o600))
	rules, err := acl.Load(file)
	testutil.Must(t, err)
	c := connect(t, open(t, func(_ *store.Options, o *Options) { o.Rules = rules.Get }))
	root := Caller{ID: rules.Get().Vouched("root", netip.Addr{})}
	testutil.Must(t, GetTopics.Authorize(c.Client, root, None{}))
	if !refusal.Is(new(Op[None, None]).Authorize(c.Client, root, None{}), refusal.Denied) {
		t.Error("an admin may make it")
	}
}

func FuzzSend(f *testing.F) {
	f.Add("T", "TAGS\x01a\x02WAIT\x01true", "", false)
	f.Add("T", "k\x01v", "DELAY\x010", true)
	c := connect(f, open(f, func(_ *store.Options, o *Options) { o.ClusterName, o.MaxMessageSize = "c", 4096 }))
	f.Fuzz(func(t *testing.T, topic, properties, own string, batch bool) {
		s := SendRequest{Message: store.Message{Topic: topic, Properties: store.Properties(properties)}}
		if batch {
			s.Batch = []store.Message{{Properties: store.Properties(own)}}
		}
		if s.prepare(c.Client) != nil {
			return
		}
		if len(s.messages) == 0 {
			t.Fatal("accepted a send of nothing")
		}
		for _, m := range s.messages {
			level, err := strconv.Atoi(cmp.Or(m.Properties.Get("DELAY"), "0"))
			if store.CheckTopic(m.Topic) != nil || m.Properties.Get("CLUSTER") != "c" || err != nil || batch && level > 0 {
				t.Fatalf("accepted topic %q with properties %q", m.Topic, m.Properties)
			}
		}
	})
}

func FuzzHandOver(f *testing.F) {
	f.Add([]byte(`{"clientAddr":"a:1","brokerId":1,"offsets":{"g/T/0":{"offset":5,"base":{"offset":2,"resets":1}}}}`))
	f.Add([]byte(`{"clientAddr":"a:1","brokerId":1,"offsets":{"g/../00":{"offset":-1}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var h SlaveOffsets
		if json.Unmarshal(body, &h) != nil || h.check() != nil {
			return
		}
		for key, k := range h.Offsets {
			if k.Offset < 0 || strings.Count(key, "/") != 2 || strings.Contains(key, ".") {
				t.Fatalf("accepted %q: %+v", key, k)
			}
		}
	})
}
