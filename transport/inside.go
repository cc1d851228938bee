package transport

import (
	"dlnode/internal/inside"
	"dlnode/internal/peers"
	"dlnode/internal/proof"
)

// insider has the methods of a Transport that only dlnode's own packages call: see package inside.
type insider struct{ *Transport }

type private = inside.Part[insider]

// hooks are the options that only dlnode's own packages set.
type hooks struct {
	// Introduce and Meet, if set, take Options.Group's place. The one says who this replica
	// is to a peer; the other judges a peer, which need not be a member.
	Introduce func(to string) peers.Identity
	Meet      func(id string, peer peers.Identity) error
	// StartSync, if set, begins a sync and does not wait. It takes the place of
	// Replica.Sync for entries that were committed without this replica.
	StartSync func()
	// Answer, if set, serves the peers' calls of Ask. The request is valid only during the call.
	Answer func(from, subject string, request []byte) ([]byte, error)
	// Absent, if set, says whether every request but Ask is refused just now.
	Absent func() bool
	// NodeKeys, if set, is what both ends of every connection must prove themselves with.
	NodeKeys proof.Source
}

type privateOptions = inside.Part[hooks]

func (t *Transport) hooks() *hooks { return inside.Of(&t.opts.privateOptions) }
