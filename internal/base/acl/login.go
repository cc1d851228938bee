package acl

import (
	"crypto/subtle"
	"errors"
)

// errLogin does not say which of the two is wrong.
var errLogin = errors.New("no account has that access key and secret key")

// Login is Identify for a caller that shows its secret key instead of a signature, as over HTTP.
// No whitelist applies: the address may be a proxy's, or that of a browser which works for another site.
func (r *Rules) Login(accessKey, secretKey string) (*Account, error) {
	a := r.accounts[accessKey]
	if a == nil || subtle.ConstantTimeCompare([]byte(secretKey), []byte(a.secret)) != 1 {
		return nil, errLogin
	}
	return a, nil
}
