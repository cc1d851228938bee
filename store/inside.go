package store

import "dlnode/internal/inside"

// insider has the methods of a Store that only dlnode's own packages call: see package inside.
type insider struct{ *Store }

type private = inside.Part[insider]
