package store

import (
	"crypto/tls"
	"strings"
	"testing"

	"dlnode/internal/base/certs/certstest"
	"dlnode/internal/base/disk/simdisk"
)

func TestPeerTLSMustVerifyPeers(t *testing.T) {
	sound := certstest.Source(t, certstest.New(t).Issue("127.0.0.1"))
	if err := (Options{FS: simdisk.FS, Dir: "d", PeerTLS: sound}).Validate(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*tls.Config){
		"RootCAs":            func(c *tls.Config) { c.RootCAs = nil },
		"InsecureSkipVerify": func(c *tls.Config) { c.InsecureSkipVerify = true },
		"no certificate":     func(c *tls.Config) { c.Certificates = nil },
		"GetConfigForClient": func(c *tls.Config) {
			c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return c, nil }
		},
	} {
		config := sound().Clone()
		spoil(config)
		if err := (Options{FS: simdisk.FS, Dir: "d", PeerTLS: func() *tls.Config { return config }}).Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
