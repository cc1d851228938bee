package dledger

import "dlnode/internal/inside"

// insider has the methods of a Group that only dlnode's own packages call: see package inside.
type insider struct{ *Group }

type private = inside.Part[insider]

// hooks are the options that only dlnode's own packages set.
type hooks struct {
	// Damaged, if set, is told where a committed entry could not be read, and must
	// not wait. With it, damage that Open finds leaves the replica held: see Resume.
	Damaged func(pos int64)
}

type privateOptions = inside.Part[hooks]

func (g *Group) hooks() *hooks { return inside.Of(&g.opts.privateOptions) }
