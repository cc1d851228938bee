package fsm

import "dlnode/internal/inside"

// insider has the methods of an FSM that only dlnode's own packages call: see package inside.
type insider struct{ *FSM }

type private = inside.Part[insider]
