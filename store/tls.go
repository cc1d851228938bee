package store

import "errors"

// checkPeerTLS refuses settings under which a stranger would pass for a peer.
func (o Options) checkPeerTLS() error {
	if o.PeerTLS == nil {
		return nil
	}
	switch c := o.PeerTLS(); {
	case c == nil:
		return errors.New("PeerTLS returns no settings")
	case c.RootCAs == nil || c.InsecureSkipVerify:
		return errors.New("PeerTLS must verify peers: want RootCAs, and no InsecureSkipVerify")
	case c.GetConfigForClient != nil:
		return errors.New("PeerTLS has GetConfigForClient, which could let a peer in unverified")
	case len(c.Certificates) == 0 && (c.GetCertificate == nil || c.GetClientCertificate == nil):
		return errors.New("PeerTLS has no certificate for this node")
	}
	return nil
}
