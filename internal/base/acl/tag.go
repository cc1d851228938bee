package acl

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

// A tag stands for an access key in a stored record. It is short, whatever the key's length.

func tagOf(accessKey string) string {
	sum := sha256.Sum256([]byte(accessKey))
	return hex.EncodeToString(sum[:8])
}

// Tag returns the tag of the caller's account.
func (c Caller) Tag() string { return tagOf(c.key) }

// HasTag reports whether these rules still let anyone with that tag in.
func (r *Rules) HasTag(tag string) bool {
	return len(r.white) > 0 && tag == tagOf("") || slices.ContainsFunc(r.ordered, func(a *Account) bool { return tagOf(a.key) == tag })
}
