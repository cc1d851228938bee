package transport

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

func TestAskCarriesBoundedBytesWithoutRaft(t *testing.T) {
	a, b := newPair(t)
	b.opts.Answer = func(from, subject string, request []byte) ([]byte, error) {
		switch subject {
		case "large":
			return bytes.Repeat(request, maxAnswer), nil
		case "echo":
			return append([]byte(from), request...), nil
		}
		return nil, errors.New("no such thing")
	}
	a.open(t)
	b.open(t)
	if got, err := a.Ask(t.Context(), "b", "echo", []byte("sks")); err != nil || string(got) != "asks" {
		t.Fatalf("got %q, %v", got, err)
	}
	got, err := a.Ask(t.Context(), "b", "large", []byte("x"))
	if testutil.Must(t, err); len(got) != maxAnswer {
		t.Fatalf("got %d bytes, want %d", len(got), maxAnswer)
	}
	for _, c := range []struct{ subject, request, want string }{
		{"other", "", "no such thing"},
		{"large", "xx", "the limit is"},
		{"echo", strings.Repeat("x", maxAskFrame), "the limit is"},
	} {
		if _, err := a.Ask(t.Context(), "b", c.subject, []byte(c.request)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.subject, err, c.want)
		}
	}
}
