package acl

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"hash"
	"slices"
	"strings"

	"dlnode/internal/server/remoting"
)

const (
	accessKeyField = "AccessKey"
	signatureField = "Signature"
	// Some clients send these and do not sign them: Go the token, and Java up to 4.9.3 the other.
	tokenField     = "SecurityToken"
	uniqueKeyField = "_UNIQUE_KEY_QUERY"
)

// signer computes signatures: HMAC-SHA1 over the fields' values, in the order
// of their names, and the body. Neither the names nor the request's code are covered.
type signer struct {
	mac    hash.Hash
	fields []remoting.Field
	buf    []byte
}

func newSigner(secret string) *signer { return &signer{mac: hmac.New(sha1.New, []byte(secret))} }

// sign returns a signature that is valid until the next call.
func (s *signer) sign(req *remoting.Command, leftOut string) []byte {
	s.fields, s.buf = append(s.fields[:0], req.Fields...), s.buf[:0]
	slices.SortStableFunc(s.fields, func(a, b remoting.Field) int { return strings.Compare(a.Name, b.Name) })
	for _, f := range s.fields {
		if f.Name != signatureField && f.Name != leftOut {
			s.buf = append(s.buf, f.Value...)
		}
	}
	clear(s.fields)
	s.mac.Reset()
	s.mac.Write(s.buf)
	s.mac.Write(req.Body)
	s.buf = s.mac.Sum(s.buf[:0])
	s.buf = base64.StdEncoding.AppendEncode(s.buf, s.buf)
	return s.buf[sha1.Size:]
}

func (a *Account) signed(req *remoting.Command) bool {
	given := req.Get(signatureField)
	if len(given) != base64.StdEncoding.EncodedLen(sha1.Size) {
		return false
	}
	s, ok := a.signers.Get().(*signer)
	if !ok {
		s = newSigner(a.secret)
	}
	defer a.signers.Put(s)
	for _, leftOut := range [...]string{signatureField, tokenField, uniqueKeyField} {
		if req.Get(leftOut) != "" && hmac.Equal(s.sign(req, leftOut), []byte(given)) {
			return true
		}
	}
	return false
}

// Sign adds an access key and a signature to req, without writing to its Fields' memory.
func Sign(req *remoting.Command, accessKey, secretKey string) {
	req.Fields = slices.Clip(req.Fields)
	req.Add(accessKeyField, accessKey)
	req.Add(signatureField, string(newSigner(secretKey).sign(req, signatureField)))
}
