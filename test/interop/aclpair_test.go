package interop_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"dlnode/internal/base/acl"
	"dlnode/internal/server/remoting"
	"dlnode/test/java"
)

// Both read the one file, which whitelists nobody.
func TestDlnodeSlaveSignsForAJavaMaster(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*jvmLimit)
	defer cancel()
	p, home := peerTest{t, ctx, java.V4}, t.TempDir()
	p.must(os.Mkdir(filepath.Join(home, "conf"), 0o700))
	p.must(os.WriteFile(filepath.Join(home, "conf", "plain_acl.yml"), []byte("accounts:\n- accessKey: operator\n  secretKey: 12345678\n  admin: true\n"), 0o600))
	signed := func(ctx context.Context, addr string) (*remoting.Client, error) {
		c, err := remoting.Dial(ctx, addr)
		if err == nil {
			c.Sign = func(req *remoting.Command) { acl.Sign(req, "operator", "12345678") }
		}
		return c, err
	}

	ns := startNameServer(p, p.version)
	j := startBroker(p, java.Options{Version: p.version, Dir: home, NameServer: ns.Addr, Set: slices.Concat(peerFiles, []string{"aclEnable=true"})})
	if _, err := p.connect(j.Addr).Topics(ctx); err == nil {
		t.Fatal("the Java broker takes a request that is not signed")
	}
	jc := p.connect(j.Addr)
	jc.Dial = signed
	p.topic(jc, "PeerOrders", 3)
	p.group(jc, "PeerGroup", 5)
	p.send(jc, "PeerOrders", "signed", 10)
	p.must(jc.CommitOffset(ctx, "PeerGroup", "PeerOrders", 0, 7))

	// Java's name server and broker offer TLS without being asked to.
	n := p.node("namesrvAddr="+ns.Addr, "aclEnable=true", "rocketmqHome="+home, "tls.enable=true")
	n.SetRole("SLAVE", "")
	n.Client.Dial = signed
	p.start(n)
	p.awaitEnd(jc, "PeerOrders", 10)
	p.awaitView(n.Client, p.view(jc, "PeerOrders"), "PeerOrders")
}
