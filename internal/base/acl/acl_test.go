package acl

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/reload"
	"dlnode/internal/server/remoting"
)

func parseText(text string, previous *Rules) (*Rules, error) {
	return parse([]reload.File{{Path: "acl.yml", Data: []byte(text)}}, previous)
}

func rulesOf(t *testing.T, text string) *Rules {
	t.Helper()
	r, err := parseText(text, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func sample(t *testing.T) string {
	data, err := os.ReadFile("testdata/plain_acl.yml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func describe(r *Rules) string {
	text := fmt.Sprintln(r.white, r.Warnings)
	for _, a := range r.ordered {
		text += fmt.Sprintln(a.key, a.secret, a.white, a.admin, a.defaultTopic, a.defaultGroup, a.topics, a.groups)
	}
	return text
}

func TestSignaturesAsEachClientMakesThem(t *testing.T) {
	r := rulesOf(t, sample(t))
	// Each is from: printf CONTENT | openssl sha1 -hmac 0123456789 -binary | base64
	for name, c := range map[string]struct {
		signature string
		more      []remoting.Field
	}{
		"shop-apporders0body":      {"C8zMK2TN67p69ko0rR22mFqZ/sg=", nil},
		"shop-apptokenorders0body": {"/rTSUCAhK2XRy5n9AH0/D6Sll44=", []remoting.Field{{Name: tokenField, Value: "token"}}},
		"shop-apptrueorders0body":  {"mR98wpywSNRlPpMAxp8a91gJMys=", []remoting.Field{{Name: uniqueKeyField, Value: "true"}}},
		"Go leaves the token out":  {"C8zMK2TN67p69ko0rR22mFqZ/sg=", []remoting.Field{{Name: tokenField, Value: "token"}}},
		"old Java the flag":        {"C8zMK2TN67p69ko0rR22mFqZ/sg=", []remoting.Field{{Name: uniqueKeyField, Value: "true"}}},
	} {
		req := &remoting.Command{Body: []byte("body"), Fields: append(c.more, []remoting.Field{
			{Name: "e", Value: "0"}, {Name: signatureField, Value: c.signature}, {Name: "b", Value: "orders"}, {Name: accessKeyField, Value: "shop-app"},
		}...)}
		if _, _, err := r.Identify(req, netip.Addr{}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		otherBody, otherField := req.Clone(), req.Clone()
		otherBody.Body[0]++
		otherField.Add("b", "prices")
		for _, changed := range []*remoting.Command{otherBody, otherField} {
			if _, _, err := r.Identify(changed, netip.Addr{}); err == nil {
				t.Errorf("%s: a changed request passes: %+v", name, changed)
			}
		}
	}
}

func TestWhitelistForms(t *testing.T) {
	for _, c := range []struct{ entry, in, out string }{
		{"", "", "10.0.0.1 ::1"},
		{"*", "10.0.0.1 ::1", ""},
		{"*.*.*.*", "10.0.0.1 ::1", ""},
		{"*:*:*:*:*:*:*:*", "10.0.0.1 ::1", ""},
		{"10.0.0.1", "10.0.0.1 ::ffff:10.0.0.1", "10.0.0.10 a:0:0:1::"},
		{"10.0.0.1, 10.0.0.3", "10.0.0.1 10.0.0.3", "10.0.0.2"},
		{"10.0.0.{1,30}", "10.0.0.1 10.0.0.30", "10.0.0.3"},
		{"10.0.0.*", "10.0.0.0 10.0.0.255", "10.0.1.0 110.0.0.1"},
		{"10.*.*.*", "10.9.8.7", "11.0.0.0"},
		{"10.0.0.5-9", "10.0.0.5 10.0.0.9", "10.0.0.4 10.0.0.10"},
		{"10.100-150.*.*", "10.100.0.0 10.150.9.9", "10.99.0.0 10.151.0.0"},
		{"fd00::0005:A", "fd00::5:a fd00::5:a%eth0", "fd00::5:b"},
		{"fd00::1,fd00::2", "fd00::2", "fd00::3"},
		{"fd00::7:{1,b}", "fd00::7:1 fd00::7:b", "fd00::7:2"},
		{"fd00::7:*", "fd00::7:ffff", "fd00::8:0 fd00::1:7:0"},
		{"fd00::7:10-200", "fd00::7:1f", "fd00::7:f fd00::7:201"},
		{"fd00::7:1-20:*", "fd00::7:20:9", "fd00::7:21:9"},
		{"fd00:1:2:*", "fd00:1:2:3::4", "fd00:1:3::"},
	} {
		list, err := parseAddresses(c.entry)
		if err != nil || list.has(netip.Addr{}) {
			t.Errorf("%q: %v, or it has the address of nobody", c.entry, err)
		}
		for want, addrs := range map[bool]string{true: c.in, false: c.out} {
			for addr := range strings.FieldsSeq(addrs) {
				if list.has(netip.MustParseAddr(addr)) != want {
					t.Errorf("%q has %s: want %v", c.entry, addr, want)
				}
			}
		}
	}
	for entry := range strings.FieldsSeq("10.0.0 10.0.0.256 10.* 10.0.0.9-5 10.0.0.-5 10.0.{1} {10.0.0.1} 10.0.0.1,2,3} ::1,2 host 10.0.0.0/8 fd00:1 ::g:*") {
		if _, err := parseAddresses(entry); err == nil {
			t.Errorf("%q is taken", entry)
		}
	}
}

func TestPermissions(t *testing.T) {
	r := rulesOf(t, sample(t)+`
  - {accessKey: narrow-admin, secretKey: secret-1, admin: true, topicPerms: [orders=SUB, "%RETRY%g=SUB", replies=DENY]}
  - {accessKey: reader, secretKey: secret-2, defaultTopicPerm: SUB, topicPerms: [prices = pub]}`)
	for _, c := range []struct {
		key   string
		right Right
		want  bool
	}{
		{"shop-app", Topic("orders", Pub), true},
		{"shop-app", Topic("prices", Pub), false},
		{"shop-app", Topic("prices", Pub|Sub), true},
		{"shop-app", Topic("other", Pub|Sub), false},
		{"shop-app", Group("orders"), true},
		{"shop-app", Group("payroll"), false},
		{"shop-app", Topic("%RETRY%any", Pub), true},
		{"shop-app", Topic("%RETRY%payroll", Pub), false},
		{"shop-app", Topic("%DLQ%any", Sub), false},
		{"shop-app", Topic(TraceTopic, Pub), true},
		{"shop-app", Topic(TraceTopic, Sub), false},
		{"shop-app", Right{Name: "replies", Perm: Pub, Implied: true}, true},
		{"narrow-admin", Right{Name: "replies", Perm: Pub, Implied: true}, false},
		{"operator", Topic("other", Pub), true},
		{"narrow-admin", Topic("orders", Pub), false},
		{"narrow-admin", Topic("other", Sub), false},
		{"narrow-admin", Group("g"), true},
		{"reader", Topic("%DLQ%any", Sub), true},
		{"reader", Group("any"), false},
		{"reader", Topic("prices", Pub|Sub), false},
	} {
		if err := r.accounts[c.key].May(c.right); (err == nil) != c.want {
			t.Errorf("%s, %+v: %v", c.key, c.right, err)
		}
	}
	if len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "line 25: the permission is not") {
		t.Errorf("warnings: %q", r.Warnings)
	}
}

func TestWhitelistedCallersNeedNoSignature(t *testing.T) {
	r := rulesOf(t, sample(t))
	for _, c := range []struct {
		key, addr string
		want      bool
	}{{"", "10.1.2.9", true}, {"operator", "10.9.2.1", true}, {"", "10.9.2.1", false}, {"shop-app", "10.9.2.1", false}, {"operator", "10.9.21.1", false}} {
		req := &remoting.Command{Fields: []remoting.Field{{Name: accessKeyField, Value: c.key}}}
		if _, a, err := r.Identify(req, netip.MustParseAddr(c.addr)); (a == whitelisted) != c.want || (err == nil) != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	want := describe(rulesOf(t, sample(t)))
	if !strings.Contains(want, "shop-app 0123456789 ") {
		t.Fatalf("a secret of digits is changed: %s", want)
	}
	for way, change := range map[string]func(string) string{
		"BOM":             func(s string) string { return "\uFEFF" + s },
		"CRLF":            replace("\n", "\r\n"),
		"trailing blanks": replace("\n", "  \n"),
		"no last newline": strings.TrimSpace,
		"document marks":  func(s string) string { return "---\n" + s + "---\n" },
		"other cases":     replace("true", "Yes", "false", "'FALSE'", "topicPerms", "topic_perms"),
		"spaces":          replace("=", " = "),
		"by mqadmin": func(s string) string {
			return strings.ReplaceAll(s, "- accessKey", "- !!org.apache.rocketmq.common.PlainAccessConfig\n    accessKey") +
				"    topicPerms: null\ndataVersion:\n- {counter: 1, timestamp: 2}\n"
		},
		"merged": replace("admin: false", "<<: {admin: false}"),
		"UTF-16": func(s string) string {
			var b []byte
			for _, u := range utf16.Encode([]rune("\uFEFF" + s)) {
				b = append(b, byte(u), byte(u>>8))
			}
			return string(b)
		},
	} {
		if r, err := parseText(change(sample(t)), nil); err != nil || describe(r) != want {
			t.Errorf("%s: %v, or other rules", way, err)
		}
	}
}

func TestBadFilesAreRefusedWithoutQuotingSecrets(t *testing.T) {
	const account = "accounts:\n- accessKey: someone\n  "
	for text, want := range map[string]string{
		"":                         "no accounts",
		"accounts:\n":              "no accounts",
		"hunter2hunter2":           "line 1: want lines of key: value",
		"accounts: hunter2hunter2": "line 1: accounts: want a list",
		account + "secretKey: hunter2x\n---\naccounts: []":       "a second document",
		account + "secretKey: hunter":                            "line 2: an account needs",
		account + "secretKey: *hunter2x":                         "unknown anchor",
		account + "secretKey: [hunter2x]":                        "line 3: want one value",
		account + "secretKey: 'hunter2x":                         "line 3",
		account + "secretKey:hunter2x\n":                         "line 3",
		account + "secretKey: hunter2x\n  secretKey: hunter2y":   "a key is repeated",
		account + "secretKey: hunter2x\n  admin: hunter2x":       "line 4: admin: want true or false",
		account + "secretKey: hunter2x\n  topicPerm: [a=DENY]":   "line 4: the key of this value is a misspelling or a repeat of topicPerms",
		account + "secretKey: hunter2x\n  topicPerms: [hunter2]": "line 4: want name=permission",
		"globalWhiteRemoteAddresses: [hunter2x]":                 "line 1: want an IP address",
	} {
		if _, err := parseText(text, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAFileIsEmptiedOnlyOnPurpose(t *testing.T) {
	other := reload.File{Path: "other.yml", Data: []byte("globalWhiteRemoteAddresses: [10.0.0.1]")}
	files := []reload.File{{Path: "acl.yml"}, other}
	if _, err := parse(files, nil); err != nil {
		t.Errorf("beside the empty file that Java creates: %v", err)
	}
	before := rulesOf(t, sample(t))
	if _, err := parse(files, before); err == nil {
		t.Error("a file that was cut to nothing is taken")
	}
	if r, err := parseText("accounts: []", before); err != nil || len(r.accounts) > 0 {
		t.Errorf("no accounts, on purpose: %v", err)
	}
}

func TestHomeIsSearchedAsInJava(t *testing.T) {
	home := t.TempDir()
	for path, key := range map[string]string{
		"acl/a.yml": "twice", "acl/team/b.yaml": "nested", "acl/.hidden/c.yml": "hidden", "acl/d.txt": "text", "plain_acl.yml": "twice", "tools.yml": "tools",
	} {
		full := filepath.Join(home, "conf", path)
		_ = os.MkdirAll(filepath.Dir(full), 0o700) // or else the write fails
		if err := os.WriteFile(full, fmt.Appendf(nil, "accounts: [{accessKey: %s, secretKey: in-%s}]", key, path), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	v, err := LoadHome(home, "conf/plain_acl.yml")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, a := range v.Get().ordered {
		got = append(got, a.secret)
	}
	if want := []string{"in-acl/a.yml", "in-acl/team/b.yaml"}; !slices.Equal(got, want) || len(v.Get().Warnings) != 1 {
		t.Errorf("got %q, want %q; warnings %q", got, want, v.Get().Warnings)
	}
	if _, err := LoadHome(t.TempDir(), "conf/plain_acl.yml"); err == nil || !strings.Contains(err.Error(), "plain_acl.yml") {
		t.Errorf("a home without files: %v", err)
	}
}

func TestWhatMakesANode(t *testing.T) {
	const (
		a, b  = "\n- {accessKey: a, secretKey: secret-a}", "\n- {accessKey: b, secretKey: secret-b}"
		admin = "\n- {accessKey: c, secretKey: secret-c, admin: true}"
		// As a node it would be given the topic that it is denied.
		limited = "\n- {accessKey: d, secretKey: secret-d, admin: true, defaultTopicPerm: SUB, topicPerms: [T=DENY]}"
	)
	for _, c := range []struct {
		judge, prover string
		want          bool
	}{
		{a + admin, b + admin, true},
		{a + b, b + a, true},
		{a + "\nglobalWhiteRemoteAddresses: [10.0.0.1]", b, true},
		{a, a, false},
		{a + limited, limited, false},
		{limited, limited, true},
		{a + b + admin, a + b, false},
		{a + b, strings.Replace(a, "}", ", admin: true}", 1), false},
	} {
		judge, answer := rulesOf(t, "accounts:"+c.judge), rulesOf(t, "accounts:"+c.prover).NodeKeys().Prove(proof.Forwarder, "one")
		if judge.NodeKeys().Accepts(netip.MustParseAddr("10.0.0.1"), proof.Forwarder, "one", answer) != c.want {
			t.Errorf("%+v", c)
		}
		if judge.NodeKeys().Accepts(netip.MustParseAddr("10.0.0.2"), proof.Forwarder, "two", answer) {
			t.Errorf("%+v: an overheard answer fits another challenge", c)
		}
	}
}
