package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"dlnode/internal/base/reload"
)

// Files are paths of PEM files. Any may be empty, but Cert and Key go together.
type Files struct{ Cert, Key, Trust string }

// Load reads the files into Certificates, and into RootCAs and ClientCAs.
// finish completes or refuses the settings, now and at each reload.
func (f Files) Load(finish func(*tls.Config) error) (*reload.Value[tls.Config], error) {
	if (f.Cert == "") != (f.Key == "") {
		return nil, errors.New("a certificate and its key go together, but only one is given")
	}
	paths := slices.DeleteFunc([]string{f.Cert, f.Key, f.Trust}, func(path string) bool { return path == "" })
	return reload.Load(func() ([]string, error) { return paths, nil }, func(files []reload.File, _ *tls.Config) (*tls.Config, error) {
		// A resumed session would not show its certificate to authorities that have changed.
		config := &tls.Config{MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}
		if f.Cert != "" {
			pair, err := keyPair(files[0], files[1])
			if err != nil {
				return nil, err
			}
			config.Certificates = []tls.Certificate{pair}
		}
		if f.Trust != "" {
			config.RootCAs = x509.NewCertPool()
			if config.ClientCAs = config.RootCAs; !config.RootCAs.AppendCertsFromPEM(files[len(files)-1].Data) {
				return nil, fmt.Errorf("%s holds no certificate in PEM form", f.Trust)
			}
		}
		return config, finish(config)
	})
}

func keyPair(cert, key reload.File) (tls.Certificate, error) {
	if text := string(key.Data); strings.Contains(text, "BEGIN ENCRYPTED") || strings.Contains(text, "4,ENCRYPTED") {
		return tls.Certificate{}, fmt.Errorf("%s is encrypted: decrypt it with openssl pkey", key.Path)
	}
	pair, err := tls.X509KeyPair(cert.Data, key.Data)
	if err != nil {
		return pair, fmt.Errorf("%s and %s: %w", cert.Path, key.Path, err)
	}
	return pair, nil
}

// AsPeer completes the settings of a node that its peers dial at those hosts,
// and refuses a certificate that they would refuse.
func AsPeer(config *tls.Config, hosts []string) error {
	var chain []*x509.Certificate
	for _, der := range config.Certificates[0].Certificate {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		chain = append(chain, cert)
	}
	// Where one authority signs for clients too, theirs are often for client use only.
	roots := config.RootCAs
	config.VerifyConnection = func(s tls.ConnectionState) error {
		return verify(s.PeerCertificates, roots, x509.ExtKeyUsageServerAuth)
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err := verify(chain, roots, usage); err != nil {
			return fmt.Errorf("peers would refuse this node's certificate, which must be good for server and client use: %w", err)
		}
	}
	for _, host := range hosts {
		if err := chain[0].VerifyHostname(host); err != nil {
			return fmt.Errorf("peers dial this node at %s: %w", host, err)
		}
	}
	return nil
}

func verify(chain []*x509.Certificate, roots *x509.CertPool, usage x509.ExtKeyUsage) error {
	if len(chain) == 0 {
		return errors.New("no certificate")
	}
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(opts)
	return err
}

// SelfSigned makes a certificate that proves nothing, for clients that verify nothing.
func SelfSigned() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "dlnode"}, NotBefore: now.AddDate(0, 0, -1), NotAfter: now.AddDate(10, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
