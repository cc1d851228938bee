package config

import (
	"strings"
	"testing"
)

func TestMemberDefaultsToItsHostAmongThePeers(t *testing.T) {
	const apart = "n0-192.0.2.1:40911;n1-mq-1.example:40911;n2-[2001:db8::3]:40911;n3-0.0.0.0:40911"
	tests := []struct {
		flags        Flags
		listen, host string
	}{
		{Flags{ID: "n0"}, "192.0.2.1:10911", "192.0.2.1"},
		{Flags{ID: "n1"}, "mq-1.example:10911", "mq-1.example"},
		{Flags{ID: "n2"}, "[2001:db8::3]:10911", "2001:db8::3"},
		{Flags{ID: "n0", Set: []string{"brokerIP1=", "listenPort=1"}}, "192.0.2.1:1", "192.0.2.1"},
		{Flags{ID: "n1", Listen: ":1"}, "0.0.0.0:1", "mq-1.example"},
		{Flags{ID: "n0", Advertise: "nat.example:2"}, "192.0.2.1:10911", "nat.example"},
		{Flags{ID: "n0", Listen: "192.0.2.9:1"}, "192.0.2.9:1", "192.0.2.9"},
		{Flags{ID: "n0", Set: []string{"brokerIP1=192.0.2.9"}}, "192.0.2.9:10911", "192.0.2.9"},
	}
	for _, tt := range tests {
		tt.flags.Store, tt.flags.Peers = "d", apart
		c := load(t, tt.flags)
		if host, _ := c.Advertise(1); c.Listen() != tt.listen || host != tt.host {
			t.Errorf("%+v: listens on %s and advertises %s, want %s and %s", tt.flags, c.Listen(), host, tt.listen, tt.host)
		}
	}
	if _, err := Load(Flags{Store: "d", Peers: apart, ID: "n3"}); err == nil || !strings.Contains(err.Error(), "--advertise or brokerIP1") {
		t.Errorf("a member with no address of its own: %v", err)
	}
	if c := load(t, Flags{Store: "d", ID: "n0", Set: []string{"dLegerPeers=" + apart}}); c.Listen() != "127.0.0.1:10911" {
		t.Errorf("a classic node, which ignores dLegerPeers, listens on %s", c.Listen())
	}
}
