package main

import (
	"fmt"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

func TestExample(t *testing.T) {
	var out strings.Builder
	testutil.Must(t, run(fmt.Sprintf("n0-%s;n1-%s;n2-%s", testutil.Addr(t), testutil.Addr(t), testutil.Addr(t)), &out))
	if want := "stored at offset 0\n" + strings.Repeat("the new leader has \"2 tickets\" at offset 0\n", 2); out.String() != want {
		t.Errorf("printed %q, want %q", out.String(), want)
	}
}
