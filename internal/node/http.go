package node

import (
	"errors"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/broker"
	"dlnode/internal/node/config"
	"dlnode/internal/server/clientport"
	"dlnode/store"
)

// An HTTPPort follows a node's life. It is internal/server/web's, which this package
// does not import, since programs that use dlnodetest would get Prometheus with it.
type HTTPPort interface {
	// Serve says that the node serves clients.
	Serve(*store.Store, *broker.Broker)
	// Drain says that it has begun to stop.
	Drain()
	// Close comes before the store's.
	Close() error
}

// OpenHTTP opens the port that a node's settings ask for.
type OpenHTTP func(*config.Config, clientport.Security, hclog.Logger) (HTTPPort, error)

func (open OpenHTTP) ifAsked(cfg *config.Config, security clientport.Security, log hclog.Logger) (HTTPPort, error) {
	switch {
	case cfg.HTTP.Addr == "":
		return noPort{}, nil
	case open == nil:
		return nil, errors.New("httpAddr: only the dlnode command has an HTTP port")
	}
	return open(cfg, security, log)
}

type noPort struct{}

func (noPort) Serve(*store.Store, *broker.Broker) {}
func (noPort) Drain()                             {}
func (noPort) Close() error                       { return nil }
