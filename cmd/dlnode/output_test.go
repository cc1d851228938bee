package main

import (
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"plain", "订单 😀", "\x1b[2J", "a\nb", "\u009b31m", "\x9b", "\u202eevil", "\x7f", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		got := text(s)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }) {
			t.Errorf("%q is printed as %q, which a terminal would act on", s, got)
		}
		if back, _ := strconv.Unquote(got); got != s && back != s {
			t.Errorf("%q is printed as %s, which is something else", s, got)
		}
	})
}
