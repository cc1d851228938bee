package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "write the tables of docs/configuration.md")

const (
	manualFile   = "../../../docs/configuration.md"
	manualMarker = "<!-- The rest is generated: go test ./internal/node/config -run Manual -update -->\n"
)

func TestTheManualIsCurrent(t *testing.T) {
	have, err := os.ReadFile(manualFile)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(have), manualMarker)
	want := prose + manualMarker + tables()
	if *update {
		if err := os.WriteFile(manualFile, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if string(have) != want {
		t.Error("docs/configuration.md is stale; run: go test ./internal/node/config -run Manual -update")
	}
}

func tables() string {
	var b strings.Builder
	for _, s := range honouredSections {
		fmt.Fprintf(&b, "\n## %s\n\n| key | accepts | default | meaning |\n|---|---|---|---|\n", s.title)
		for _, k := range s.keys {
			fmt.Fprintf(&b, "| `%s` | %s | %s | %s |\n", k.name, strings.TrimSuffix(k.accepts, pathRule), k.byDefault, k.describe())
		}
	}
	b.WriteString("\n## Keys with one honoured value\n\n| key | honoured | any other is | because |\n|---|---|---|---|\n")
	for _, k := range fixedKeys {
		value, other := "`"+k.byDefault+"`", Refused
		if k.byDefault == "" {
			value = "empty"
		}
		if k.inert {
			other = Ignored
		}
		fmt.Fprintf(&b, "| `%s` | %s | %s | %s |\n", k.name, value, other, k.help)
	}
	b.WriteString("\n## Ignored keys\n\nA `*` stands for any letters.\n\n| keys | because |\n|---|---|\n")
	for _, group := range ignored {
		fmt.Fprintf(&b, "| `%s` | %s |\n", strings.Join(strings.Fields(group.names), "`, `"), group.why)
	}
	return b.String()
}
