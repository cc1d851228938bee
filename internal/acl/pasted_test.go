package acl

import (
	"strings"
	"testing"

	"dlnode/internal/reload"
)

func TestTextThatWasPastedIsRefusedWithItsCause(t *testing.T) {
	for cause, text := range map[string]string{
		"a tab":            "accounts:\n\t- accessKey: shop-app\n",
		"a no-break space": "accounts:\n  - accessKey:\u00a0shop-app\n    secretKey: long-enough\n",
		"a ``` line":       "```yaml\naccounts: []\n```\n",
	} {
		if _, err := parse([]reload.File{{Path: "plain_acl.yml", Data: []byte(text)}}, nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", cause, err)
		}
	}
}
