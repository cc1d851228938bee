package broker

import (
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/server/remoting"
)

const (
	complaintWindow = time.Minute
	// causesPerKind bounds the lines that one kind of complaint gets in a window.
	causesPerKind = 10
	// maxCause is how many characters of a cause are compared and logged.
	maxCause = 500
)

// complaints rate-limits the log lines that clients can cause at will. Each cause is logged once in a
// window. Causes can have a client's text in them, so their number is limited too, but for each kind
// separately: a flood of one kind never hides another. The zero value is ready for use.
type complaints struct {
	mu     sync.Mutex
	opened time.Time                  // the start of the window
	logged map[string]map[string]bool // the causes of each kind
}

// admit reports whether to log a complaint. kind must come from a small set.
func (c *complaints) admit(now time.Time, kind, cause string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.logged == nil || now.Sub(c.opened) >= complaintWindow {
		c.opened, c.logged = now, map[string]map[string]bool{}
	}
	causes := c.logged[kind]
	if causes[cause] || len(causes) == causesPerKind {
		return false
	}
	if causes == nil {
		causes = map[string]bool{}
		c.logged[kind] = causes
	}
	causes[cause] = true
	return true
}

// withoutNumbers makes one cause of texts that differ only in an offset, a size or a port.
func withoutNumbers(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsDigit), "")
}

// clip returns a copy of the start of text, which may be borrowed from a connection's buffer.
func clip(text string) string { return fmt.Sprintf("%.*s", maxCause, text) }

// complain logs a warning that clients can cause at will. The errors in args are its cause.
func (b *Broker) complain(message string, args ...any) {
	var cause string
	for i, arg := range args {
		if err, ok := arg.(error); ok {
			text := clip(err.Error())
			cause, args[i] = cause+withoutNumbers(text), hclog.Quote(text)
		}
	}
	if b.complaints.admit(time.Now(), message, cause) {
		b.log.Warn(message, args...)
	}
}

// quietRequests names the requests whose refusal a client library may keep from the application. It
// makes most of them by itself, and tries again or carries on. The C++ client also drops the reason for a failed send.
var quietRequests = map[int32]string{
	remoting.Heartbeat:            "heartbeat",
	remoting.UnregisterClient:     "unregister",
	remoting.GetRoute:             "route",
	remoting.GetConsumerList:      "list members",
	remoting.QueryAssignment:      "assign queues",
	remoting.LockQueues:           "lock queues",
	remoting.UnlockQueues:         "unlock queues",
	remoting.QueryConsumerOffset:  "read offset",
	remoting.UpdateConsumerOffset: "commit offset",
	remoting.GetMinOffset:         "first offset",
	remoting.GetMaxOffset:         "last offset",
	remoting.SearchOffset:         "search offset",
	remoting.PullMessage:          "pull",
	remoting.LitePullMessage:      "pull",
	remoting.SendBack:             "send back",
	remoting.EndTransaction:       "end transaction",
	remoting.SendMessage:          "send",
	remoting.SendMessageV2:        "send",
	remoting.SendBatch:            "send",
}

// isHiddenRefusal reports whether resp refuses a request and the application may not hear why.
func isHiddenRefusal(to caller, resp *remoting.Command) bool {
	switch resp.Code {
	case remoting.Success, remoting.FlushDiskTimeout, remoting.SlaveNotAvailable, remoting.FlushSlaveTimeout,
		remoting.PullNotFound, remoting.PullRetryImmediately, remoting.PullOffsetMoved, remoting.QueryNotFound:
		return false // answers, though not all are called success
	case remoting.NotSupported:
		return true
	case remoting.TopicNotExist:
		if to.code == remoting.GetRoute { // clients ask for topics that they are about to create
			return false
		}
	}
	handedBack := resp.Get(retryField) != "" // to a follower, which tries again
	return !handedBack && (to.silent || quietRequests[to.code] != "")
}

// logRefusal logs that a request with this code got resp.
func (c *conn) logRefusal(code int32, resp *remoting.Command) {
	why := clip(resp.Remark)
	kind, cause := fmt.Sprint(code, " ", resp.Code), withoutNumbers(why)
	if handlers[code] == nil { // a client can make up any number of these
		kind, cause = "unsupported request", fmt.Sprint(code)
	}
	if !c.b.complaints.admit(time.Now(), kind, cause) {
		return
	}
	args := []any{"client", c.bornHost, "code", code}
	if name := quietRequests[code]; name != "" {
		args = append(args, "request", name)
	}
	c.b.log.Warn("refused a request", append(args, "why", hclog.Quote(why))...)
}

// logIfRefused takes the response to a request that the node makes for a client who has had its answer.
func (c *conn) logIfRefused(code int32) func(*remoting.Command) {
	return func(resp *remoting.Command) {
		if resp != nil && c.b.serving.Err() == nil && isHiddenRefusal(caller{code: code, silent: true}, resp) {
			c.logRefusal(code, resp)
		}
	}
}
