package client

import (
	"errors"
	"strings"
)

// A Refusal is a reason for an Error that has no response code of its own.
type Refusal int

// The refusals.
const (
	OtherRefusal Refusal = iota // or an error that is no node's answer
	Unsigned
	UnknownAccessKey
	WrongSignature
	NotAdmin
	NotPermitted
	NeedsTLS
	NoLeader
	NoMessage
)

// RefusalOf decodes why a node refused a request. RocketMQ's protocol has no codes
// for these causes, so a node names them in the remark, and only this function reads it.
func RefusalOf(err error) Refusal {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return OtherRefusal
	}
	_, why, denied := strings.Cut(e.Remark, "access denied: ")
	switch {
	case strings.HasPrefix(why, "the request has no access key"):
		return Unsigned
	case strings.HasPrefix(why, "no account has"):
		return UnknownAccessKey
	case strings.HasPrefix(why, "the signature does not match"):
		return WrongSignature
	case strings.HasSuffix(why, "is not an admin's"):
		return NotAdmin
	case denied:
		return NotPermitted
	case strings.Contains(e.Remark, "takes only TLS connections"):
		return NeedsTLS
	case strings.Contains(e.Remark, "has no leader"):
		return NoLeader
	case strings.HasSuffix(e.Remark, "no such message"):
		return NoMessage
	}
	return OtherRefusal
}
