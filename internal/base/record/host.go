package record

import "net/netip"

func isV6(host netip.AddrPort) bool { return host.Addr().Unmap().Is6() }

// AppendHost encodes an address as records and message ids hold it: 4 or 16
// bytes, then a 4-byte port. The zero address becomes 0.0.0.0.
func AppendHost(dst []byte, host netip.AddrPort) []byte {
	ip := host.Addr().As16()
	if isV6(host) {
		dst = append(dst, ip[:]...)
	} else {
		dst = append(dst, ip[12:]...)
	}
	return be.AppendUint32(dst, uint32(host.Port()))
}

// ParseHost is the inverse of AppendHost, for 8 or 20 bytes.
func ParseHost(b []byte) netip.AddrPort {
	ip, _ := netip.AddrFromSlice(b[:len(b)-4])
	return netip.AddrPortFrom(ip, uint16(be.Uint32(b[len(b)-4:])))
}
