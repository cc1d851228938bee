package acl

import (
	"strings"
	"testing"

	"dlnode/internal/base/reload"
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

func TestAValueThatNeedsQuotesIsNamed(t *testing.T) {
	const account = "accounts:\n- accessKey: shop-app\n  secretKey: long-enough\n"
	for _, rest := range []string{
		"  whiteRemoteAddress: *", "  whiteRemoteAddress: *\r\n", "  whiteRemoteAddress: *.*.*.*\n", "  whiteRemoteAddress: *:*:*:*:*:*:*:*\n",
		"globalWhiteRemoteAddresses: [10.0.0.*, *]\n", "  topicPerms: [%DLQ%g=SUB]\n", "- accessKey: @home\n", "  - *\n",
	} {
		_, err := parse([]reload.File{{Path: "plain_acl.yml", Data: []byte(account + rest)}}, nil)
		if err == nil || !strings.Contains(err.Error(), "line 4: ") || !strings.Contains(err.Error(), "only in quotes") {
			t.Errorf("%q: got %v", rest, err)
		}
	}
}
