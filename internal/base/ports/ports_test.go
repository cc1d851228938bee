package ports

import (
	"net"
	"net/netip"
	"testing"
)

func TestAReservedPortIsOpenToItsHolderAlone(t *testing.T) {
	var mine, theirs Set
	addr, err := mine.Reserve()
	if err != nil {
		t.Fatal(err)
	}
	if port := netip.MustParseAddrPort(addr).Port(); port >= 32768 {
		t.Errorf("port %d is in the ephemeral range", port)
	}
	if theirs.Claim(addr) == nil {
		t.Errorf("%s was reserved twice", addr)
	}
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatalf("the holder cannot listen: %v", err)
	}
	if err := mine.Close(); err != nil {
		t.Fatal(err)
	}
	if theirs.Claim(addr) == nil {
		t.Errorf("%s was reserved though it has a listener", addr)
	}
	if err := ln.Close(); err != nil {
		t.Fatal(err)
	}
	if err := theirs.Claim(addr); err != nil {
		t.Errorf("a released port stays taken: %v", err)
	}
	if err := theirs.Close(); err != nil {
		t.Fatal(err)
	}
}
