package main

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"syscall"

	"dlnode/internal/base/certs"
	"dlnode/internal/base/disk"
	"dlnode/internal/broker/refusal"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/store"
)

// An advised error knows what to do next.
type advised struct {
	error
	next string
}

func (a advised) Unwrap() error { return a.error }

const rightPort = "Check that --server is a node's client port, and not its peer, HA or HTTP port"

var causeAdvice = map[refusal.Cause]string{
	refusal.Unsigned:       "This node has an ACL: set DLNODE_ACCESS_KEY and DLNODE_SECRET_KEY.",
	refusal.UnknownKey:     "Check DLNODE_ACCESS_KEY or --access-key against the node's ACL file.",
	refusal.WrongSignature: "Check DLNODE_SECRET_KEY or --secret-key against the node's ACL file.",
	refusal.NotAdmin:       "Use an account that has admin: true in the node's ACL file.",
	refusal.NoRight:        "Grant that in the account's topicPerms or groupPerms, which nodes reread by themselves, or use another account.",
	refusal.NeedsTLS:       "Add --tls, or --tls-ca FILE if a private authority signed the node's certificate.",
	refusal.Leaderless:     "A majority of the members must be up. See which are: dlnode status",
	refusal.NoMessage:      "For a message that waits or has expired, or to search by a producer's id or in every topic, try: dlnode trace",
}

// advice says what to do about an error, or is empty.
func advice(err error) string {
	if a, ok := errors.AsType[advised](err); ok {
		return a.next
	}
	cause := refusal.CauseOf(err)
	if answer, ok := errors.AsType[*client.Error](err); ok {
		cause = answer.Cause
	}
	switch op, isNet := errors.AsType[*net.OpError](err); {
	case is[usageError](err):
		return ""
	case is[x509.UnknownAuthorityError](err):
		return "Give the authority that signed the node's certificate with --tls-ca FILE."
	case is[x509.HostnameError](err):
		return "Give --server a name or address that the node's certificate has."
	case is[x509.CertificateInvalidError](err):
		return "Renew the node's certificate, or check this machine's clock."
	case isNet && op.Op == "dial" && errors.Is(err, syscall.ECONNREFUSED):
		return "No node listens there. Give one's client address with --server or DLNODE_SERVER, or start a group to try: dlnode dev"
	case isNet && op.Op == "dial":
		return "Check --server or DLNODE_SERVER, which is a node's HOST:PORT, and the network between."
	case errors.Is(err, syscall.EADDRINUSE):
		return "Stop what has that port, or choose another."
	case errors.Is(err, disk.ErrLocked):
		return "Stop the node that has it first. A running node is checked with: dlnode verify --server ADDR"
	case client.HasCode(err, remoting.TopicNotExist), errors.Is(err, errNoTopic):
		return "See the topics with dlnode topic list, or make it with dlnode topic create."
	case client.HasCode(err, remoting.GroupNotExist), errors.Is(err, errNoGroup):
		return "See the groups with dlnode group list, or make it with dlnode group create."
	case client.HasCode(err, remoting.NotSupported):
		return "That server, or its leader, is a Java broker."
	case causeAdvice[cause] != "":
		return causeAdvice[cause]
	case errors.Is(err, store.ErrNotAStore):
		return "Name the directory that a node got as --store or storePathRootDir."
	case errors.Is(err, certs.ErrHandshake):
		return "If the node has no certificate (tls.server.certPath), leave out the --tls flags and DLNODE_TLS variables."
	case isNet && op.Op == "remote error": // a TLS alert, which in TLS 1.3 refuses a client's certificate after the handshake
		return "The node may want a client certificate: give --tls-cert and --tls-key, signed by an authority in its tls.server.trustCertPath."
	case errors.Is(err, store.ErrUnknownOutcome):
		return "It may have been done: look before you do it again."
	case !errors.Is(err, client.ErrNoAnswer), errors.Is(err, context.Canceled):
		return ""
	case errors.Is(err, context.DeadlineExceeded):
		return rightPort + ". For a busy node, raise --timeout."
	}
	return rightPort + ", and see that node's log."
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
