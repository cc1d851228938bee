package main

import (
	"github.com/hashicorp/go-hclog"

	"dlnode/internal/node"
	"dlnode/internal/node/config"
	"dlnode/internal/server/clientport"
	"dlnode/internal/server/web"
)

// openHTTP is a node.OpenHTTP. The port has the client port's accounts and TLS.
func openHTTP(cfg *config.Config, security clientport.Security, log hclog.Logger) (node.HTTPPort, error) {
	return web.Open(web.Options{
		Addr: cfg.HTTP.Addr, Hosts: cfg.HTTPHosts(), Pprof: cfg.HTTP.Pprof, MaxNames: cfg.HTTP.MaxNames,
		Rules: security.Rules, TLS: security.ServerTLS, RequireTLS: security.RequireTLS, Logger: log,
	})
}
