package store

import (
	"dlnode/internal/inside"
	"dlnode/internal/proof"
)

// insider has the methods of a Store that only dlnode's own packages call: see package inside.
type insider struct{ *Store }

type private = inside.Part[insider]

// optionHooks are the options that only dlnode's own packages set.
type optionHooks struct {
	// NodeKeys, if set, is what replicas must prove themselves with on the peer port and the HA port.
	NodeKeys proof.Source
}

type privateOptions = inside.Part[optionHooks]

func (o *Options) hooks() *optionHooks { return inside.Of(&o.privateOptions) }
