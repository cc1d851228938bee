package broker

import (
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"
)

const (
	complaintWindow = time.Minute
	// causesPerKind bounds the lines that one kind of complaint gets in a window.
	causesPerKind = 10
	// maxCause is how many characters of a cause are compared and logged.
	maxCause = 500
)

// Complaints rate-limits the log lines that clients can cause at will. Each cause is logged once in a
// window. Causes can have a client's text in them, so their number is limited too, but for each kind
// separately: a flood of one kind never hides another.
type Complaints struct {
	Log hclog.Logger

	mu     sync.Mutex
	opened time.Time                  // the start of the window
	logged map[string]map[string]bool // the causes of each kind
}

// admit reports whether to log a complaint. kind must come from a small set.
func (c *Complaints) admit(now time.Time, kind, cause string) bool {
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

// Complain logs a warning, whose kind is its message. The errors in args are its cause.
func (c *Complaints) Complain(message string, args ...any) {
	c.ComplainAs(message, "", message, args...)
}

// ComplainAs is Complain with another kind, and something more that tells its causes apart.
func (c *Complaints) ComplainAs(kind, cause, message string, args ...any) {
	for i, arg := range args {
		if err, ok := arg.(error); ok {
			text := clip(err.Error())
			cause, args[i] = cause+withoutNumbers(text), hclog.Quote(text)
		}
	}
	if c.admit(time.Now(), kind, cause) {
		c.Log.Warn(message, args...)
	}
}
