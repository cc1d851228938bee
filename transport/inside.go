package transport

import "dlnode/internal/inside"

// insider has the methods of a Transport that only dlnode's own packages call: see package inside.
type insider struct{ *Transport }

type private = inside.Part[insider]
