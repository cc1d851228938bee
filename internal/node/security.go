package node

import (
	"net"
	"net/netip"
	"slices"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/config"
	"dlnode/store"
)

// warnIfExposed names the ports that other machines can use without showing anything.
func warnIfExposed(log hclog.Logger, s *config.Security, client net.Addr, o store.Options) {
	if s.Exposes(client) {
		log.Warn("the client port is not on loopback, and ACL is off: whoever can connect may read, write and delete everything; set aclEnable=true",
			"listen", client.String())
	}
	replication := o.Classic.Listen
	if i := slices.IndexFunc(o.Peers, func(p store.Peer) bool { return p.ID == o.ID }); i >= 0 {
		replication = o.Peers[i].Addr
	}
	host, _, err := net.SplitHostPort(replication)
	if ip, _ := netip.ParseAddr(host); err == nil && s.Rules != nil && s.PeerTLS == nil && !ip.IsLoopback() && host != "localhost" {
		log.Warn("ACL does not cover the replication port: whoever can connect to it may read the whole log; set tls.peer.certPath", "listen", replication)
	}
}
