package broker

import "net"

// resetOnClose decides whether the end of nc is a reset or an orderly close. A
// client's socket is set to reset, which is what the kernel then does if the
// process dies, and is set back before the broker closes it itself. Java 4.x
// retries a send at once after a reset. After an orderly close it waits out all
// the time it had for retries, and the send fails.
func resetOnClose(nc net.Conn, reset bool) {
	if tcp, ok := nc.(*net.TCPConn); ok {
		seconds := -1
		if reset {
			seconds = 0
		}
		_ = tcp.SetLinger(seconds) // fails only if the socket is closed already
	}
}
