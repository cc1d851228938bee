package config

import (
	"cmp"
	"net"
)

// chooseAddresses fills in where the node listens and what it advertises. A member's host in
// dLegerPeers is known to reach it from other machines, so both default to that.
//
// brokerIP1 is the key's value before --advertise replaced it.
func (c *Config) chooseAddresses(brokerIP1 string) {
	own := "127.0.0.1"
	for _, p := range c.Store.Peers {
		if p.ID == c.Store.ID {
			own, _, _ = net.SplitHostPort(p.Addr) // setPeers has checked it
		}
	}
	c.bindAddress = cmp.Or(c.bindAddress, brokerIP1, own)
	if c.raft && isWildcard(c.bindAddress) {
		c.advertiseHost = cmp.Or(c.advertiseHost, own)
	}
	c.advertiseHost = cmp.Or(c.advertiseHost, c.bindAddress)
}
