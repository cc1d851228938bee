package dledger

import (
	"dlnode/internal/inside"
	"dlnode/internal/proof"
)

// insider has the methods of a Group that only dlnode's own packages call: see package inside.
type insider struct{ *Group }

type private = inside.Part[insider]

// hooks are the options that only dlnode's own packages set.
type hooks struct {
	// Damaged, if set, is told where a committed entry could not be read, and must
	// not wait. With it, damage that Open finds leaves the replica held: see Resume.
	Damaged func(pos int64)
	// NodeKeys, if set, is what members must prove themselves with on the peer port.
	NodeKeys proof.Source
}

type privateOptions = inside.Part[hooks]

func (g *Group) hooks() *hooks { return inside.Of(&g.opts.privateOptions) }
