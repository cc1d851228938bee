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
	signs = []string{"<>", "<=", ">=", "<", ">", "=", "+", "-", "(", ")", ","}

	floatLiteral   = regexp.MustCompile(`^(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)`)
	integerLiteral = regexp.MustCompile(`^(?:0|[1-9]\d*[lL]?)`)
)

// scanner takes time in proportion to its input.
type scanner struct {
	src string
	at  int
	// lastBreak is the index of the last line's end. After it, -- is two signs and no comment.
	lastBreak int
}

func newScanner(src string) scanner {
	return scanner{src: src, lastBreak: strings.LastIndexAny(src, "\n\r")}
}

// skipBlanks returns what follows white space and comments.
func (s *scanner) skipBlanks() string {
	for {
		rest := strings.TrimLeft(s.src[s.at:], " \t\n\r\f")
		s.at = len(s.src) - len(rest)
		if strings.HasPrefix(rest, "--") && s.at < s.lastBreak {
			s.at += strings.IndexAny(rest, "\n\r")
		} else if strings.HasPrefix(rest, "/*") && strings.Contains(rest[2:], "*/") {
			s.at += strings.Index(rest[2:], "*/") + len("/**/")
		} else {
			return rest
		}
	}
}

func (s *scanner) scan() (token, error) {
	rest := s.skipBlanks()
	if rest == "" {
		return token{at: s.at}, nil
	}
	kind, text := cutToken(rest)
	if text == "" {
		return token{at: s.at}, fmt.Errorf("byte %d: cannot read %.20q", s.at, rest)
	}
	t := token{kind, text, s.at}
	if s.at += len(text); kind == textToken {
		t.text = strings.ReplaceAll(text[1:len(text)-1], "''", "'")
	} else if upper := strings.ToUpper(text); keywords[upper] {
		t.kind, t.text = wordToken, upper
	}
	return t, nil
}

// cutToken returns the token that s starts with, or no text.
func cutToken(s string) (tokenKind, string) {
	const digits, letters = "0123456789", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$"
	span := func(set string) string { return s[:len(s)-len(strings.TrimLeft(s, set))] }
	switch {
	case strings.IndexByte(letters, s[0]) >= 0:
		return nameToken, span(letters + digits)
	case strings.IndexByte(digits+".", s[0]) >= 0:
		number := span(digits + ".eElL+-")
		if text := floatLiteral.FindString(number); text != "" {
			return floatToken, text
		}
		return integerToken, integerLiteral.FindString(number)
	case s[0] == '\'':
		end := 0
		for end < len(s) && s[end] == '\'' { // a doubled quote joins two quoted runs
			n := strings.IndexByte(s[end+1:], '\'')
			if n < 0 {
				return textToken, ""
			}
			end += n + 2
		}
		return textToken, s[:end]
	}
	for _, sign := range signs {
		if strings.HasPrefix(s, sign) {
			return wordToken, sign
		}
	}
	return endToken, ""
}
