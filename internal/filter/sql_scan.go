package filter

import (
	"fmt"
	"regexp"
	"strings"
)

type tokenKind uint8

const (
	endToken  tokenKind = iota
	wordToken           // a keyword, in upper case, or a sign
	nameToken
	textToken // without its quotes
	integerToken
	floatToken
)

type token struct {
	kind tokenKind
	text string
	at   int
}

var keywords = map[string]bool{
	"NOT": true, "AND": true, "OR": true, "BETWEEN": true, "IN": true, "IS": true, "TRUE": true, "FALSE": true, "NULL": true,
	"CONTAINS": true, "STARTSWITH": true, "ENDSWITH": true,
}

var (
	// A line comment needs its line's end: without one, -- is two signs.
	blank = regexp.MustCompile(`^(?:[ \t\n\r\f]|--[^\n\r]*[\n\r]|(?s:/\*.*?\*/))*`)
	// tokenForms are tried in order.
	tokenForms = []struct {
		kind tokenKind
		form *regexp.Regexp
	}{
		{nameToken, regexp.MustCompile(`^[A-Za-z_$][A-Za-z0-9_$]*`)},
		{wordToken, regexp.MustCompile(`^(?:<>|<=|>=|[-+=<>(),])`)},
		{textToken, regexp.MustCompile(`^'(?:''|[^'])*'`)},
		{floatToken, regexp.MustCompile(`^(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)`)},
		{integerToken, regexp.MustCompile(`^(?:0|[1-9]\d*[lL]?)`)},
	}
)

// scan returns the token at or after src[at], and where it ends.
func scan(src string, at int) (token, int, error) {
	if at += len(blank.FindString(src[at:])); at == len(src) {
		return token{at: at}, at, nil
	}
	for _, f := range tokenForms {
		text := f.form.FindString(src[at:])
		if text == "" {
			continue
		}
		t := token{f.kind, text, at}
		if f.kind == textToken {
			t.text = strings.ReplaceAll(text[1:len(text)-1], "''", "'")
		} else if upper := strings.ToUpper(text); keywords[upper] {
			t.kind, t.text = wordToken, upper
		}
		return t, at + len(text), nil
	}
	return token{at: at}, len(src), fmt.Errorf("byte %d: cannot read %.20q", at, src[at:])
}
