package node

import (
	"net"
	"net/netip"

	"github.com/hashicorp/go-hclog"

	"dlnode/store"
	"dlnode/transport"
)

// peerListen returns the address of a member's peer port, or "" for a classic node.
func peerListen(o store.Options) string {
	addrs := map[string]string{}
	for _, p := range o.Peers {
		addrs[p.ID] = p.Addr
	}
	return transport.ListenAddr(o.ID, addrs)
}

// clientListen returns where to open a client port that the settings put at addr.
// A port on the member's own host is opened on the same interfaces as its peer port.
func clientListen(addr string, o store.Options) string {
	host, port, _ := net.SplitHostPort(addr)
	for _, p := range o.Peers {
		if own, _, _ := net.SplitHostPort(p.Addr); p.ID == o.ID && own == host {
			host, _, _ = net.SplitHostPort(peerListen(o))
		}
	}
	return net.JoinHostPort(host, port)
}

// warnIfUnreachable says if the node is about to give a loopback address to a name server on another machine.
// The Java broker would have picked one of the machine's addresses, so its files often name none.
func warnIfUnreachable(log hclog.Logger, advertised netip.Addr, nameServers []string) {
	for _, addr := range nameServers {
		host, _, _ := net.SplitHostPort(addr)
		if ip, _ := netip.ParseAddr(host); advertised.IsLoopback() && !ip.IsLoopback() && host != "localhost" {
			log.Warn("this node registers a loopback address, which clients on other machines cannot reach; set brokerIP1",
				"advertise", advertised.String(), "nameServer", addr)
			return
		}
	}
}
