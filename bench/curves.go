package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// defaultCells varies one thing at a time around the headline.
const defaultCells = "128x1x256,128x32x256,1024x1x1,1024x1x16,1024x1x256,1024x1x2048,1024x32x256,1024x32x2048,65536x1x256,65536x32x256"

// matrixSteps reads a list of body size x messages in a batch x messages in flight.
func matrixSteps(cells string) (steps []step, err error) {
	for cell := range strings.SplitSeq(cells, ",") {
		var size, batch, inFlight int
		_, err := fmt.Sscanf(cell+"\n", "%dx%dx%d\n", &size, &batch, &inFlight)
		if err != nil || size < idSize || size > 1e6 || batch < 1 || batch > 4e6/(size+overhead) || inFlight < batch || inFlight > 1e9/(size+overhead) {
			return nil, fmt.Errorf("-cells: %q: want SIZExBATCHxINFLIGHT, with a body of 8 B to 1 MB, a batch within 4 MB, and from one batch to 1 GB in flight", cell)
		}
		st := step{part: "matrix", name: cell, usual: "dlnode,java?,nats,nats-always", able: "*"}
		if batch > 1 { // NATS's client has no batch that is acked as one
			st.usual, st.able = "dlnode,java?", "dlnode*,java*"
		}
		st.run = func(ctx context.Context, s *site) (figures, error) {
			f, _, err := s.closedLoop(ctx, size, queues, func(sh *shape) { sh.batch, sh.inFlight = batch, inFlight })
			return f, err
		}
		steps = append(steps, st)
	}
	return steps, nil
}

// curves are the parts that grow one thing tenfold, and what they count it in.
var curves = []struct{ part, unit string }{{"by-data", "MB stored"}, {"by-connections", "connections"}, {"by-queues", "queues"}}

// curveSteps gives each point new processes, so that its memory is its own.
func (c *comparison) curveSteps() (steps []step) {
	add := func(part string, x int, run func(context.Context, *site) (figures, *ledger, error)) {
		steps = append(steps, step{part: part, name: strconv.Itoa(x), usual: "dlnode", able: "dlnode*,java*", alone: true, last: true,
			run: func(ctx context.Context, s *site) (figures, error) {
				f, _, err := run(ctx, s)
				return f, err
			}})
	}
	for _, mb := range []int{c.dataMB / 100, c.dataMB / 10, c.dataMB} {
		add("by-data", mb, func(ctx context.Context, s *site) (figures, *ledger, error) {
			l, err := s.newTopic(ctx, bodySize, queues)
			if err == nil {
				err = s.fill(ctx, l, 32, int64(mb)*1e6/bodySize)
			}
			if err != nil {
				return nil, nil, err
			}
			f, l, err := s.closedLoop(ctx, bodySize, queues, func(*shape) {})
			if err == nil && len(s.members) == group { // its leader has served all of that
				var killed figures
				killed, err = kill(ctx, s)
				f[waited] = killed[waited]
			}
			return f, l, err
		})
	}
	for _, n := range []int{5, 50, 500, 5000} {
		add("by-connections", n, func(ctx context.Context, s *site) (figures, *ledger, error) {
			return s.closedLoop(ctx, bodySize, queues, func(sh *shape) { sh.conns = n })
		})
	}
	for _, n := range []int{1, 10, 100, 1000} { // a topic has at most 1,024
		add("by-queues", n, func(ctx context.Context, s *site) (figures, *ledger, error) {
			return s.closedLoop(ctx, bodySize, n, func(*shape) {})
		})
	}
	return steps
}
