package security_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"dlnode/internal/base/certs"
	"dlnode/internal/base/certs/certstest"
	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
	"dlnode/test/stock"
)

const loopback = "127.0.0.1"

// serving returns the settings of a client port with TLS alone.
func serving(files certs.Files) []string {
	return []string{"tls.server.mode=enforcing", "tls.server.certPath=" + files.Cert, "tls.server.keyPath=" + files.Key}
}

func (s *site) sendThrough(n *cluster.Node) {
	s.t.Helper()
	c := s.client(n, "shop")
	s.await(func() error {
		_, err := c.Send(s.ctx, order)
		return err
	})
}

func TestStockClientWithTLS(t *testing.T) {
	inBothModes(t, func(t *testing.T, classic bool) {
		ca := certstest.New(t)
		s := plan(t, classic, certstest.Source(t, certs.Files{Trust: ca.Path}), append(serving(ca.Issue(loopback)), "tls.client.trustCertPath="+ca.Path)...).start()
		p := stock.Producer(s.t, s.Nodes, producer.WithCredentials(credentials("shop")), producer.WithTls(true))
		s.await(func() error { return s.send(p, "a") })
		s.sendThrough(s.follower())
		s.consume(consumer.WithCredentials(credentials("shop")), consumer.WithTls(true))("a", "order")

		s.tls = nil
		_, err := s.client(s.Nodes[0], "operator").Status(s.ctx)
		wantError(t, err, "takes only TLS connections")
	})
}

func TestTLSModes(t *testing.T) {
	t.Parallel()
	s := plan(t, true, nil)
	s.Nodes[1].Set = append(slices.Clone(s.Nodes[1].Set), "tls.server.mode=disabled")
	s.start()
	s.tls = func() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }
	s.sendThrough(s.Nodes[0]) // as with a Java broker, TLS needs no setting
	_, err := s.client(s.Nodes[1], "operator").Status(s.ctx)
	wantError(t, err, "TLS handshake")
	s.awaitLog("tls.server.mode is disabled", s.Nodes[1])
}

func TestClientCertificatesAndTheirReload(t *testing.T) {
	t.Parallel()
	ca, next := certstest.New(t), certstest.New(t)
	server := ca.Issue(loopback)
	s := plan(t, true, certstest.Source(t, ca.Issue(loopback)), slices.Concat(serving(server), certstest.Settings("tls.client", server),
		[]string{"tls.server.need.client.auth=require", "tls.server.trustCertPath=" + ca.Path})...).start()
	s.sendThrough(s.follower())
	master := s.leader()
	status := func(files certs.Files) error {
		s.tls = certstest.Source(t, files)
		_, err := s.client(master, "operator").Status(s.ctx)
		return err
	}
	stranger := next.Issue(loopback)
	stranger.Trust = ca.Path
	if status(certs.Files{Trust: ca.Path}) == nil || status(stranger) == nil {
		t.Error("a client without a good certificate is served")
	}

	renewed := next.Issue(loopback)
	testutil.Must(t, os.Rename(renewed.Cert, server.Cert))
	s.awaitLog("private key does not match", s.Nodes...)
	testutil.Must(t, status(ca.Issue(loopback)))
	testutil.Must(t, os.Rename(renewed.Key, server.Key))
	testutil.Must(t, os.Rename(next.Path, ca.Path))
	s.awaitLog("reloaded the tls.server certificates", master)
	s.await(func() error { return status(stranger) })
	_, err := master.Client.Status(s.ctx) // its connection stays
	testutil.Must(t, err)
}

// speaks reports whether a replication port stays open to a client with those settings.
func speaks(ctx context.Context, addr string, source certs.Source) bool {
	nc, err := certs.Dial(ctx, addr, source)
	if err != nil {
		return false
	}
	defer func() { _ = nc.Close() }()
	// To a master this is a slave that asks for its greeting. A member answers it with an error frame.
	_ = nc.SetDeadline(time.Now().Add(patience))
	_, _ = nc.Write([]byte("\xff\xff\xff\xff\xff\xff\xff\xff"))
	first := make([]byte, 1)
	_, err = nc.Read(first)
	const alert = 0x15
	return err == nil && first[0] != alert
}

func TestMutualTLSBetweenPeers(t *testing.T) {
	inBothModes(t, func(t *testing.T, classic bool) {
		ca, other := certstest.New(t), certstest.New(t)
		s := plan(t, classic, nil, certstest.Settings("tls.peer", ca.Issue(loopback))...).start()
		s.sendThrough(s.follower())
		_, err := s.Settle(s.ctx)
		testutil.Must(t, err)

		addr, stranger := s.leader().HAAddr, other.Issue(loopback)
		stranger.Trust = ca.Path
		if !speaks(s.ctx, addr, certstest.Source(t, ca.Issue(loopback))) {
			t.Error("the port does not answer a peer")
		}
		for who, source := range map[string]certs.Source{
			"without TLS":                 nil,
			"without a certificate":       certstest.Source(t, certs.Files{Trust: ca.Path}),
			"of another authority":        certstest.Source(t, stranger),
			"with a client's certificate": certstest.Source(t, ca.Issue(loopback, x509.ExtKeyUsageClientAuth)),
		} {
			if speaks(s.ctx, addr, source) {
				t.Errorf("the port answers one %s", who)
			}
		}

		// A node of another authority gets none of the log.
		outsider := s.follower()
		testutil.Must(t, outsider.Stop())
		testutil.Must(t, os.RemoveAll(outsider.Store))
		outsider.Set = append(slices.Clone(outsider.Set), certstest.Settings("tls.peer", other.Issue(loopback))...)
		testutil.Must(t, outsider.Start())
		s.awaitLog("unknown authority", outsider)
		s.await(func() error {
			status, err := outsider.Client.Status(s.ctx)
			if err == nil && status.MaxOffset != 0 {
				t.Errorf("it has %d bytes", status.MaxOffset)
			}
			return err
		})
	})
}

func TestFailoverIsFastUnderTLS(t *testing.T) {
	t.Parallel()
	s := plan(t, false, nil, certstest.Settings("tls.peer", certstest.New(t).Issue(loopback))...).start()
	leader := s.leader()
	survivors := s.Others(leader)
	testutil.Must(t, leader.Kill())
	s.sendThrough(survivors[0])
	s.await(func() error {
		if log := s.log(survivors[0]) + s.log(survivors[1]); !strings.Contains(log, "the leader's port refuses connections") {
			return fmt.Errorf("the followers waited for the timeout:\n%s", log)
		}
		return nil
	})
}
