package fsm

import "dlnode/internal/inside"

// insider has the methods of an FSM that only dlnode's own packages call: see package inside.
type insider struct{ *FSM }

type private = inside.Part[insider]

// hooks are the options that only dlnode's own packages set.
type hooks struct {
	// Sums, if set, is given the records as they are applied, and told before any are replaced.
	Sums interface {
		Add(pos int64, records []byte)
		Cut(pos int64) error
	}
	// Salvage, if set, is Log.Replay for a rebuild that has met damage. It
	// repairs what it can, and calls hole in place of the rest.
	Salvage func(from, to int64, visit func(pos int64, records []byte) error, hole func(from, to int64)) error
	// Foreign, if set, says whether the log may hold records of the Java broker's,
	// which deletes a queue without a record: the next one is then at offset zero.
	Foreign func() bool
}

type privateOptions = inside.Part[hooks]

func (f *FSM) hooks() *hooks { return inside.Of(&f.opts.privateOptions) }
