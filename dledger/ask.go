package dledger

import (
	"context"
	"fmt"
)

// handler answers a peer's request. The request is valid only during the call.
type handler = func(from string, request []byte) ([]byte, error)

// Handle sets what answers the other members' requests on a subject. Call it
// before Start. Requests are answered concurrently, whether or not Raft runs.
func (g *Group) Handle(subject string, answer func(from string, request []byte) ([]byte, error)) {
	g.handlers[subject] = answer
}

// Ask sends a member a request of up to 64 KiB, and returns its answer of up to
// 20 MiB. A request may arrive twice. Call it after Start.
func (g *Group) Ask(ctx context.Context, id, subject string, request []byte) ([]byte, error) {
	return g.transport.Ask(ctx, id, subject, request)
}

func (g *Group) answer(from, subject string, request []byte) ([]byte, error) {
	if answer := g.handlers[subject]; answer != nil {
		return answer(from, request)
	}
	return nil, fmt.Errorf("%s takes no request for %.40q", g.opts.ID, subject)
}
