package index

import "dlnode/internal/inside"

// insider has the methods of an Index that only dlnode's own packages call: see package inside.
type insider struct{ *Index }

type private = inside.Part[insider]
