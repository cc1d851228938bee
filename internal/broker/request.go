package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"dlnode/internal/base/schema"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// refusal is an error with a response code of its own. Any other is a SystemError.
type refusal struct {
	code   int32
	remark string
}

func (r *refusal) Error() string { return r.remark }

func refuse(code int32, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func failure(err error) *remoting.Command {
	resp := &remoting.Command{Code: remoting.SystemError, Remark: err.Error()}
	if r, ok := errors.AsType[*refusal](err); ok {
		resp.Code = r.code
	}
	return resp
}

// absentFeatures names what some requests that stock clients send are for.
var absentFeatures = map[int32]string{
	25:  "changing a broker's settings while it runs",
	103: "registering a broker with dlnode's name server",
	401: "POP consumption", 200050: "POP consumption", 200051: "POP consumption", 200052: "POP consumption",
	200053: "POP consumption", 200054: "POP consumption", 200055: "POP consumption", 200151: "POP consumption",
}

func unsupported(code int32) error {
	if feature, ok := absentFeatures[code]; ok {
		return refuse(remoting.NotSupported, "request code %d (%s) is not supported", code, feature)
	}
	return refuse(remoting.NotSupported, "request code %d is not supported", code)
}

// toJSON encodes this package's own types, which cannot fail.
func toJSON(v any) []byte {
	b, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return b
}

// fields reads a request's fields and keeps the first error, so that a handler
// checks once. The strings it returns are the request's own.
type fields struct {
	req *remoting.Command
	err error
}

func (f *fields) check(err error) {
	if f.err == nil {
		f.err = err
	}
}

func (f *fields) text(name string) string {
	s := f.req.Get(name)
	if s == "" {
		f.check(fmt.Errorf("field %s is missing", name))
	}
	return s
}

func (f *fields) intIn(name string, low, high int64) int64 {
	n, err := f.req.Int(name)
	if err == nil && (n < low || n > high) {
		err = fmt.Errorf("field %s is %d: want %d to %d", name, n, low, high)
	}
	f.check(err)
	return n
}

func (f *fields) int64(name string) int64 { return f.intIn(name, math.MinInt64, math.MaxInt64) }

// intOr is for a range that has zero in it.
func (f *fields) intOr(name string, absent, low, high int64) int64 {
	switch f.req.Get(name) {
	case "":
		return absent
	case "0": // most of a send's are
		return 0
	}
	return f.intIn(name, low, high)
}

func (f *fields) int64Or(name string, absent int64) int64 {
	return f.intOr(name, absent, math.MinInt64, math.MaxInt64)
}

func (f *fields) int32(name string) int32 { return int32(f.intIn(name, math.MinInt32, math.MaxInt32)) }

func (f *fields) int32Or(name string, absent int32) int32 {
	return int32(f.intOr(name, int64(absent), math.MinInt32, math.MaxInt32))
}

func (f *fields) bool(name string) bool {
	s := f.req.Get(name)
	if s != "" && s != "true" && s != "false" {
		f.check(fmt.Errorf("field %s is %.40q: want true or false", name, s))
	}
	return s == "true"
}

func (f *fields) topic(name string) string {
	s := f.text(name)
	if f.err == nil && s != store.ScheduleTopic { // a valid name, though reserved
		f.err = store.CheckTopic(s)
	}
	return s
}

func (f *fields) queueID() int32 { return int32(f.intIn("queueId", 0, math.MaxInt32)) }

func (f *fields) group() string {
	s := f.text("consumerGroup")
	f.check(CheckGroup(s))
	return s
}

// CheckGroup holds a group's name to RocketMQ's rule.
func CheckGroup(name string) error { return schema.CheckGroupName(name) }
