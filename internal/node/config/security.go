package config

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/certs"
	"dlnode/internal/base/reload"
	"dlnode/internal/server/clientport"
)

// Security is what the security keys' files hold.
type Security struct {
	clientport.Security
	rules        *reload.Value[acl.Rules]
	certificates map[string]*reload.Value[tls.Config]
}

// forwardsTLS reports whether requests go to the leader's client port over its ordinary TLS.
func (s *securitySettings) forwardsTLS() bool {
	return s.peer.Cert == "" && (s.useTLS || s.mode == "enforcing" || s.mode != "disabled" && s.server.Cert != "")
}

func (c *Config) replicated() bool { return len(c.Store.Peers) > 1 || c.wantsHAPort }

// LoadSecurity reads the ACL files and certificates. It fails if any setting cannot be honoured.
func (c *Config) LoadSecurity() (*Security, error) {
	s := &Security{certificates: map[string]*reload.Value[tls.Config]{}}
	return s, errors.Join(s.loadRules(c), s.loadServer(c), s.loadPeer(c), s.loadClient(c))
}

func (s *Security) loadRules(c *Config) (err error) {
	given := &c.security
	switch home := cmp.Or(given.home, os.Getenv("ROCKETMQ_HOME")); {
	case !given.acl:
		return nil
	case given.aclFile != "":
		s.rules, err = acl.Load(given.aclFile)
	case home != "":
		s.rules, err = acl.LoadHome(home, cmp.Or(given.plainFile, "conf/plain_acl.yml"))
	default:
		err = errors.New("no ACL file: give aclFile, or rocketmqHome or ROCKETMQ_HOME for its conf/plain_acl.yml")
	}
	if err != nil {
		return fmt.Errorf("aclEnable: %w", err)
	}
	if c.replicated() && given.peer.Cert == "" && !s.rules.Get().KnowsNodes() {
		return errors.New("aclEnable: with one secret key that is no admin's, nodes cannot tell each other from its client: add an admin account, or set tls.peer.certPath")
	}
	s.Rules = s.rules.Get
	return nil
}

// load returns the settings that come from the keys with that prefix.
func (s *Security) load(prefix string, files certs.Files, finish func(*tls.Config) error) (certs.Source, error) {
	v, err := files.Load(finish)
	if err != nil {
		return nil, fmt.Errorf("%[1]s.certPath, %[1]s.keyPath or %[1]s.trustCertPath: %w", prefix, err)
	}
	if files != (certs.Files{}) {
		s.certificates[prefix] = v
	}
	return v.Get, nil
}

func (s *Security) loadServer(c *Config) (err error) {
	given := &c.security
	selfSigned := given.testMode == "true" || given.testMode == "" && given.mode == "" && given.clientAuth == tls.NoClientCert
	switch {
	case given.mode == "disabled":
		return nil
	case given.server.Cert == "" && given.server.Key == "" && !selfSigned:
		return errors.New("tls.server.mode: TLS needs tls.server.certPath and tls.server.keyPath, or tls.test.mode.enable=true for a self-signed certificate")
	case given.clientAuth != tls.NoClientCert && given.server.Trust == "":
		return errors.New("tls.server.need.client.auth: clients' certificates cannot be verified without tls.server.trustCertPath")
	case given.clientAuth == tls.RequireAndVerifyClientCert && c.replicated() && given.forwardsTLS() && given.client.Cert == "":
		return errors.New("tls.server.need.client.auth: the nodes would refuse each other: set tls.peer.certPath, or tls.client.certPath")
	}
	made := sync.OnceValues(certs.SelfSigned)
	s.RequireTLS = given.mode == "enforcing"
	s.ServerTLS, err = s.load("tls.server", given.server, func(config *tls.Config) error {
		if config.ClientAuth = given.clientAuth; config.Certificates == nil {
			config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return made() }
		}
		return nil
	})
	return err
}

func (s *Security) loadPeer(c *Config) (err error) {
	files := c.security.peer
	if files == (certs.Files{}) {
		return nil
	}
	if files.Cert == "" || files.Key == "" || files.Trust == "" {
		return errors.New("tls.peer.certPath, tls.peer.keyPath and tls.peer.trustCertPath go together")
	}
	hosts := []string{c.advertiseHost}
	for _, p := range c.Store.Peers {
		if host, _, _ := net.SplitHostPort(p.Addr); p.ID == c.Store.ID && !isWildcard(host) {
			hosts = append(hosts, host)
		}
	}
	s.PeerTLS, err = s.load("tls.peer", files, func(config *tls.Config) error { return certs.AsPeer(config, hosts) })
	return err
}

func (s *Security) loadClient(c *Config) error {
	given := &c.security
	if !given.useTLS && !given.forwardsTLS() {
		return nil
	}
	source, err := s.load("tls.client", given.client, func(config *tls.Config) error {
		config.InsecureSkipVerify = given.authServer != "true" && given.client.Trust == "" // as in RocketMQ
		return nil
	})
	if given.useTLS {
		s.ClientTLS = source
	}
	if given.forwardsTLS() {
		s.ForwardTLS = source
	}
	return err
}

// Watch reloads the files as they change, until ctx ends.
func (s *Security) Watch(ctx context.Context, log hclog.Logger) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for prefix, v := range s.certificates {
		watchers.Go(func() { v.Watch(ctx, log, "the "+prefix+" certificates", nil) })
	}
	if s.rules != nil {
		s.rules.Watch(ctx, log, "the ACL rules", func(r *acl.Rules) {
			for _, warning := range r.Warnings {
				log.Warn("in an ACL file", "what", hclog.Quote(warning))
			}
		})
	}
}

// judgeSecurity adds to a report that is sound so far.
func (l *loader) judgeSecurity(r *Report) error {
	remark := func(key, text string) {
		f := &r.Findings[slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Key == key })]
		if f.Reason != "" {
			f.Reason += "; "
		}
		f.Reason += text
	}
	given := &r.config.security
	if s := l.byKey["aclFile"]; s != nil && s.Value != "" && l.byKey["aclEnable"] == nil {
		return errors.New("aclFile does nothing without aclEnable=true")
	}
	s, err := r.config.LoadSecurity()
	if err != nil {
		return err
	}
	if given.clientAuth == tls.RequireAndVerifyClientCert && !s.RequireTLS {
		remark("tls.server.need.client.auth", "clients without TLS need no certificate, unless tls.server.mode is enforcing")
	}
	if s.Rules != nil {
		for _, warning := range s.Rules().Warnings {
			remark("aclEnable", warning)
		}
	}
	return nil
}
