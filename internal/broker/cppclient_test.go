package broker

import (
	"encoding/binary"
	"encoding/json"
	"net"
	"net/netip"
	"testing"
	"time"

	"dlnode/internal/remoting"
	"dlnode/store"
)

// callAsCpp makes one request on a new connection, with a header that names the C++ client.
func callAsCpp(t *testing.T, n *node, req *remoting.Command) *remoting.Command {
	t.Helper()
	fields := map[string]string{}
	for _, f := range req.Fields {
		fields[f.Name] = f.Value
	}
	header := must(json.Marshal(map[string]any{"code": req.Code, "language": "CPP", "version": 63, "extFields": fields}))(t)
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(req.Body)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(header)))
	nc := must(net.Dial("tcp", n.addr))(t)
	defer func() { _ = nc.Close() }()
	if err := nc.SetDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	must(nc.Write(append(append(frame, header...), req.Body...)))(t)
	return must(remoting.NewReader(nc, remoting.MaxFrameSize).Next())(t).Clone()
}

func TestCppBatchIsStoredAsItsMessages(t *testing.T) {
	t.Parallel()
	n := startClassic(t)
	batch := batchReq("T", []remoting.BatchEntry{{Body: []byte("a")}, {Body: []byte("b")}}).Body
	check(t, callAsCpp(t, n, sendReq("T", string(batch), "batch", "1", "unitMode", "0")), remoting.Success)
	check(t, callAsCpp(t, n, sendReq("T", "c", "batch", "0", "unitMode", "0")), remoting.Success)
	if got := bodies(t, dial(t, n).ok(pullReq("T", 0))); got != "a b c" {
		t.Errorf("stored %q, want a b c", got)
	}
}

func TestCppConsumerCanSendBackWhatADeadLeaderStored(t *testing.T) {
	t.Parallel()
	leader, followers := startGroup(t, func(s *store.Options, o *Options) { o.StoreHost = s.Host }).roles()
	dial(t, leader).ok(sendReq("T", "a"))
	dial(t, leader).ok(sendReq("T", "b"))
	n := followers[0]
	eventually(t, "the follower has both", func() bool { _, end := n.store.Offsets("T", 0); return end == 2 })
	for want, resp := range map[string]*remoting.Command{n.addr: callAsCpp(t, n, pullReq("T", 0)), leader.addr: dial(t, n).ok(pullReq("T", 0))} {
		if got := bodies(t, resp); got != "a b" {
			t.Fatalf("pulled %q", got)
		}
		for _, m := range messages(t, resp) {
			if m.StoreHost != netip.MustParseAddrPort(want) {
				t.Errorf("message %s names %v, want %s", m.Body, m.StoreHost, want)
			}
		}
	}
}

func TestCppConsumerIsNotLeftToGuessItsOffset(t *testing.T) {
	t.Parallel()
	leader, followers := startGroup(t, hold(time.Second)).roles()
	query := offsetReq(remoting.QueryConsumerOffset, "T", "setZeroIfNotFound", false)
	eventually(t, "the group is told that it has no offset", func() bool { return callAsCpp(t, followers[0], query).Code == remoting.QueryNotFound })
	leader.stop()
	followers[1].stop()
	check(t, callAsCpp(t, followers[0], query), remoting.Success, "offset", "-2")
}
