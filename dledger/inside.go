package dledger

import "dlnode/internal/inside"

// insider has the methods of a Group that only dlnode's own packages call: see package inside.
type insider struct{ *Group }

type private = inside.Part[insider]
