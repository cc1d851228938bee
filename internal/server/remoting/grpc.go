package remoting

import (
	"fmt"
	"io"
)

const (
	// http2Preface is how a gRPC connection begins, read as a frame's length: "PRI ".
	http2Preface = 0x50524920
	noGRPC       = "gRPC is not supported: use a RocketMQ client that speaks the remoting protocol"
)

// ErrGRPC is the ErrMalformed of a connection from one of RocketMQ 5's gRPC clients.
var ErrGRPC = fmt.Errorf("%w: %s", ErrMalformed, noGRPC)

// RefuseGRPC tells such a client why it is turned away: empty HTTP/2 settings,
// then a GOAWAY for a protocol error, whose text gRPC puts in the caller's error.
func RefuseGRPC(w io.Writer) error {
	const settings, goAway, protocolError = 4, 7, 1
	frames := []byte{0, 0, 0, settings, 0, 0, 0, 0, 0, 0, 0, byte(8 + len(noGRPC)), goAway, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, protocolError}
	_, err := w.Write(append(frames, noGRPC...))
	return err
}
