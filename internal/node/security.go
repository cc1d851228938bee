package node

import (
	"net"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/node/config"
)

// warnIfExposed says if other machines can use the client port without showing anything.
func warnIfExposed(log hclog.Logger, s *config.Security, client net.Addr) {
	if s.Exposes(client) {
		log.Warn("the client port is not on loopback, and ACL is off: whoever can connect may read, write and delete everything; set aclEnable=true",
			"listen", client.String())
	}
}
