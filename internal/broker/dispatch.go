package broker

import (
	"fmt"

	"dlnode/internal/server/remoting"
)

// handlers has every request that the broker serves. Each also needs an entry in rules.
var handlers = map[int32]handler{}

// serve adds requests to handlers. Only init functions may call it.
func serve(more map[int32]handler) {
	for code, h := range more {
		if handlers[code] != nil {
			panic(fmt.Sprintf("request code %d has two handlers", code))
		}
		handlers[code] = h
	}
}

// handle answers req or arranges for an answer, unless it returns an error. It
// must copy whatever of req it keeps.
func (c *conn) handle(req *remoting.Command) error {
	h := handlers[req.Code]
	if h == nil {
		return unsupported(req.Code)
	}
	if err := c.authorize(req); err != nil {
		c.logRefusal(req.Code, failure(err))
		return err
	}
	return h(c, req)
}
