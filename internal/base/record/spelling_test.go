package record

import (
	"regexp"
	"testing"

	"pgregory.net/rapid"
)

func TestWithinAgreesWithARegularExpression(t *testing.T) {
	model := regexp.MustCompile(`^[A-Za-z0-9_.]{1,3}$`)
	rapid.Check(t, func(t *rapid.T) {
		s := string(rapid.SliceOfN(rapid.SampledFrom([]byte("azAZ09_.`{@[/:-\n\xc3\xa9")), 0, 4).Draw(t, "s"))
		if got, want := SpelledWith(s, "_.", 3), model.MatchString(s); got != want {
			t.Fatalf("SpelledWith(%q) is %v, want %v", s, got, want)
		}
	})
}
