package transport

import (
	"errors"
	"fmt"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/wire"
)

// With access control on at both ends, three frames of kindProof come between a hello and its reply:
// the listener's nonce, the dialler's proof and the listener's proof. The last also covers the reply,
// so that one which was fetched from another member cannot be sent with a forged reply.
//
// An end that proves nothing is admitted only from a whitelisted address. Nothing that an end
// says of itself is acted on before it is admitted.

// admitDialer lets the sender of a hello prove itself. The challenge is empty if either end has no access control.
func (c *conn) admitDialer(h hello, payload []byte) (challenge string, err error) {
	var answer string
	if h.nonce != "" && c.Nonce != "" {
		challenge = proof.Challenge(payload, c.Nonce)
		if err = c.sendProof(c.Nonce); err == nil {
			answer, err = c.receiveProof()
		}
	}
	if err != nil {
		return "", err
	}
	return challenge, c.Admit(proof.PeerDialer, challenge, answer)
}

// proveReply sends the listener's proof, if there is a challenge, and returns the frame of the reply that must follow it.
func (c *conn) proveReply(reply hello, challenge string) (frame []byte, err error) {
	payload := reply.appendTo(nil)
	if challenge != "" {
		err = c.sendProof(c.Prove(proof.PeerListener, proof.Challenge(payload, challenge)))
	}
	return append(c.begin(kindReply), payload...), err
}

// sayHello sends a hello, and returns the reply once the listener has been admitted.
func (c *conn) sayHello(h hello) (hello, error) {
	h.nonce = c.Nonce
	opening := h.appendTo(nil)
	if err := c.send(append(c.begin(kindHello), opening...)); err != nil {
		return hello{}, err
	}
	k, payload, err := c.receiveAnswer()
	if err != nil {
		return hello{}, err
	}
	var challenge, answer string
	if k == kindProof {
		challenge = proof.Challenge(opening, wire.NewReader(payload).Text())
		if err = c.sendProof(c.Prove(proof.PeerDialer, challenge)); err == nil {
			answer, err = c.receiveProof()
		}
		if err == nil {
			k, payload, err = c.receiveAnswer()
		}
	}
	if err == nil {
		err = c.Admit(proof.PeerListener, proof.Challenge(payload, challenge), answer)
	}
	if err == nil && k != kindReply {
		err = fmt.Errorf("frame of kind %d in place of a reply", k)
	}
	if err != nil {
		return hello{}, err
	}
	return decodeHello(payload)
}

func (c *conn) sendProof(text string) error {
	return c.send(wire.AppendBytes(c.begin(kindProof), text))
}

func (c *conn) receiveProof() (string, error) {
	k, payload, err := c.receiveAnswer()
	if err == nil && k != kindProof {
		err = errors.New("no proof where one is due")
	}
	return wire.NewReader(payload).Text(), err
}
