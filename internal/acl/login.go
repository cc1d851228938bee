package acl

import (
	"crypto/subtle"
	"errors"
	"net/netip"
)

// errLogin does not say which of the two is wrong.
var errLogin = errors.New("no account has that access key and secret key")

// Login is Identify for a caller that shows its secret key instead of a signature, as over HTTP.
func (r *Rules) Login(accessKey, secretKey string, addr netip.Addr) (*Account, error) {
	caller := Caller{addr: addr}
	if a := r.accounts[accessKey]; a != nil {
		if caller.key = a.key; subtle.ConstantTimeCompare([]byte(secretKey), []byte(a.secret)) == 1 {
			caller.secret = a.secret
		}
	}
	a, err := r.Account(caller)
	if err != nil {
		return nil, errLogin
	}
	return a, nil
}
