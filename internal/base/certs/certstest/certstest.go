// Package certstest makes certificates for tests.
package certstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"dlnode/internal/base/certs"
)

// Authority signs certificates.
type Authority struct {
	Path string // of its own certificate

	t    testing.TB
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// New makes an authority whose files go with the test.
func New(t testing.TB) *Authority {
	a := &Authority{t: t}
	var files certs.Files
	files, a.cert, a.key = a.sign(&x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.Path = files.Cert
	return a
}

// Issue makes a certificate for an IP address, by default for any use. Its holder trusts this authority.
func (a *Authority) Issue(ip string, usages ...x509.ExtKeyUsage) certs.Files {
	files, _, _ := a.sign(&x509.Certificate{IPAddresses: []net.IP{net.ParseIP(ip)}, ExtKeyUsage: usages})
	return files
}

func (a *Authority) sign(template *x509.Certificate) (certs.Files, *x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(a.t, err)
	template.Subject = pkix.Name{CommonName: rand.Text()}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, parentKey := a.cert, a.key
	if parent == nil {
		parent, parentKey = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	check(a.t, err)
	cert, err := x509.ParseCertificate(der)
	check(a.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(a.t, err)
	dir := a.t.TempDir()
	files := certs.Files{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem"), Trust: a.Path}
	check(a.t, os.WriteFile(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	check(a.t, os.WriteFile(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return files, cert, key
}

// Source loads files as they are.
func Source(t testing.TB, files certs.Files) certs.Source {
	v, err := files.Load(func(*tls.Config) error { return nil })
	check(t, err)
	return v.Get
}

// Settings returns the files as a node's keys with that prefix, such as tls.peer.
func Settings(prefix string, files certs.Files) []string {
	return []string{prefix + ".certPath=" + files.Cert, prefix + ".keyPath=" + files.Key, prefix + ".trustCertPath=" + files.Trust}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
