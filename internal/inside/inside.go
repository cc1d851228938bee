// Package inside lets dlnode's packages share methods and fields that are no
// part of the public API.
//
// A public type embeds a Part, under an unexported name. Its T is an unexported
// type with exported methods or fields, and only Of leads to it:
//
//	inside.Of(log).Patch(data, pos)
//
// The compiler checks such a call and inlines Of. A method that needs no open
// handle is called on a new one: inside.Of(new(cq.Set)).Spans(state, visit).
// The embedder names the part where it sets it, or linters take all behind it for unused.
package inside

// Part holds what its embedder keeps from other modules.
type Part[T any] struct{ value T }

//lint:ignore U1000 Of calls it through a generic interface, which the linter does not follow.
func (p *Part[T]) part() *T { return &p.value }

// Of returns the part that holder embeds.
func Of[T any](holder interface{ part() *T }) *T { return holder.part() }
