package commitlog

import "dlnode/internal/inside"

// insider has the methods of a Log that only dlnode's own packages call: see package inside.
type insider struct{ *Log }

type private = inside.Part[insider]
