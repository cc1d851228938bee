package transport

import (
	"net"
	"net/netip"
	"strings"
)

// ListenAddr returns the address that member id listens on, given every member's host:port.
//
// That is its own address, with one exception. Debian and others map the machine's name to a
// loopback address in /etc/hosts, while other machines resolve it to the real one. A member
// with such a name listens on all interfaces, unless another member is on loopback too, which
// means that the group shares one machine.
func ListenAddr(id string, addrs map[string]string) string {
	own := addrs[id]
	host, port, _ := net.SplitHostPort(own) // the listener reports a malformed address
	if !isMachineName(host) || !isLoopback(own) {
		return own
	}
	for other, addr := range addrs {
		if other != id && isLoopback(addr) {
			return own
		}
	}
	return net.JoinHostPort("0.0.0.0", port)
}

// isMachineName is false for an IP address, and for the names that mean loopback everywhere.
func isMachineName(host string) bool {
	_, err := netip.ParseAddr(host)
	return err != nil && !strings.Contains(strings.ToLower(host), "localhost")
}

func isLoopback(addr string) bool {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	return err == nil && resolved.IP.IsLoopback()
}
