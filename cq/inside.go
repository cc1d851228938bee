package cq

import "dlnode/internal/inside"

// insider has the methods of a Set that only dlnode's own packages call: see package inside.
type insider struct{ *Set }

type private = inside.Part[insider]
