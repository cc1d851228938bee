// Package spelling checks names. A regular expression that counts to 255 takes a millisecond to compile, at every start.
package spelling

import "strings"

// Within reports whether s is from one to most ASCII letters, digits and bytes of punctuation.
func Within(s, punctuation string, most int) bool {
	return s != "" && len(s) <= most && !strings.ContainsFunc(s, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(punctuation, c)
	})
}
