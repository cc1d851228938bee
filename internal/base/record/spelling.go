package record

import "strings"

// SpelledWith reports whether s is from one to most ASCII letters, digits and bytes of punctuation.
func SpelledWith(s, punctuation string, most int) bool {
	return s != "" && len(s) <= most && !strings.ContainsFunc(s, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(punctuation, c)
	})
}
