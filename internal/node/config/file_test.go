package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"dlnode/store"
)

func saved(t *testing.T, content string) Flags {
	t.Helper()
	file := filepath.Join(t.TempDir(), "broker.conf")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Flags{File: file}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for _, sample := range []string{"testdata/classic.conf", "testdata/raft.conf"} {
		clean, err := os.ReadFile(sample)
		if err != nil {
			t.Fatal(err)
		}
		want := load(t, Flags{File: sample})
		for way, change := range map[string]func(string) string{
			"BOM":             func(s string) string { return "\uFEFF" + s },
			"CRLF":            replace("\n", "\r\n"),
			"CR":              replace("\n", "\r"),
			"trailing blanks": replace("\n", " \t\u00a0\r\n"),
			"indented":        replace("\n", "\n \t"),
			"wide spaces":     replace(" = ", "\u00a0=\u3000"),
			"upper case":      replace("true", "TRUE", "false", "False", "SYNC_FLUSH", "sync_flush"),
			"colons":          replace("=", ":"),
			"Java's escapes":  replace(":", `\:`),
			"GBK comments":    func(s string) string { return "# \xd6\xf7\xbd\xda\xb5\x5c\n! \xb5\xe3\n" + s },
			"no last newline": strings.TrimSpace,
			"old spellings":   replace("maped", "mapped"),
			"a duplicate":     func(s string) string { return strings.Replace(s, "listenPort", "listenPort=oops\nlistenPort", 1) },
		} {
			got, err := Load(saved(t, change(string(clean))))
			if err != nil {
				t.Errorf("%s, %s: %v", sample, way, err)
				continue
			}
			for i := range min(len(got.Remarks), len(want.Remarks)) {
				got.Remarks[i].Value = want.Remarks[i].Value // shown as it was typed
			}
			if got.given = nil; !reflect.DeepEqual(got, want) {
				t.Errorf("%s, %s:\n got %+v\nwant %+v", sample, way, got, want)
			}
		}
	}
}

func TestACommentAfterAValueIsCutAndMentioned(t *testing.T) {
	c := load(t, saved(t, "storePathRootDir=d\nflushDiskType=SYNC_FLUSH # 同步\nbrokerIP1=127.0.0.2#here\n"))
	if c.Store.Flush != store.SyncFlush || c.Listen() != "127.0.0.2:10911" || len(c.Remarks) != 2 || !strings.Contains(c.Remarks[0].Reason, "comment") {
		t.Errorf("got %+v", c)
	}
}

func TestBadFiles(t *testing.T) {
	var manyKeys strings.Builder
	for i := range maxFileKeys + 1 {
		manyKeys.WriteString("k" + strconv.Itoa(i) + "\n")
	}
	for content, want := range map[string]string{
		"# nothing yet":                      "has no settings",
		"authenticationEnabled=true # on":    "no ACL 2.0",
		"storePathRootDir=/data # disk 1":    "a comment cannot be told from the path",
		"storePathCommitLog=/data // disk 1": "a comment cannot be told from the path",
		"fileReservedTime=48 // hours":       `fileReservedTime: "48 // hours": want 0 to`,
		"storePathRootDir=~/store":           "want a path",
		"storePathRootDir=${user.home}/s":    "want a path",
		`storePathRootDir=D:\mq\store`:       "want a path",
		`storePathRootDir="/data"`:           "want a path",
		"storePathRootDir=/\xca\xfd\xbe\xdd": "in UTF-8",
		"storePathRootDir=":                  "want a path",
		"brokerRole＝SLAVE":                   "brokerRole",
		"dLegerPeers=n0-a:1;\nn1-b:1":        "the line is not key=value",
		`rocketmqHome=C:\users`:              "invalid unicode literal",
		"\xff\xfea\x00=\x001\x00":            "saved as UTF-8",
		strings.Repeat("#", maxFileSize+1):   "is over 1048576 bytes",
		manyKeys.String():                    "has over 5000 keys",
	} {
		if _, err := Load(saved(t, content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", content, err, want)
		}
	}
	if _, err := Load(Flags{File: "/dev/zero"}); err == nil || !strings.Contains(err.Error(), "is over") {
		t.Errorf("an endless file: %v", err)
	}
}

func TestUnknownKeys(t *testing.T) {
	for _, want := range []Finding{
		{Key: "flushdisktype", Verdict: Refused, Suggestion: "flushDiskType"},
		{Key: "FLUSH_DISK_TYPE", Verdict: Refused, Suggestion: "flushDiskType"},
		{Key: "enableDLedgerCommitLog", Verdict: Refused, Suggestion: "enableDLegerCommitLog"},
		{Key: "fileReserveTime", Verdict: Refused, Suggestion: "fileReservedTime"},
		{Key: "aclEnabled", Verdict: Refused, Suggestion: "aclEnable"},
		{Key: "brokerIp1", Verdict: Refused, Suggestion: "brokerIP1"},
		{Key: "namesrvaddr", Verdict: Refused, Suggestion: "namesrvAddr"},
		{Key: "accessMessageInMemoryHotRatio", Verdict: Unknown, Suggestion: "accessMessageInMemoryMaxRatio"}, // of 5.x
		{Key: "popPollingSize", Verdict: Unknown},
		{Key: "[broker]", Verdict: Unknown},
	} {
		got := verdict(t, saved(t, want.Key+"=1"), want.Key)
		if got.Verdict != want.Verdict || got.Suggestion != want.Suggestion {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestTheCommandLineWinsOverTheFile(t *testing.T) {
	c := load(t, Flags{File: "testdata/classic.conf", Store: "d", Listen: "127.0.0.1:1", Set: []string{"mappedFileSizeCommitLog=4096", "brokerName=b"}})
	if o := c.Store; o.Dir != "d" || o.LogDirs != nil || o.SegmentSize != 4096 || c.listenPort != 1 || c.Broker.BrokerName != "b" || c.Broker.ClusterName != "orders" {
		t.Errorf("got %+v", c)
	}
}

func TestAFileWithoutARootUsesJavasDefault(t *testing.T) {
	t.Setenv("HOME", "/home/mq")
	if c := load(t, saved(t, "brokerId=1\nbrokerRole=SLAVE\n")); c.Store.Dir != "/home/mq/store" || !strings.Contains(c.Remarks[0].Reason, "copies nothing") {
		t.Errorf("got %+v", c)
	}
}

func TestPeersInEveryHostForm(t *testing.T) {
	c := load(t, saved(t, `storePathRootDir=d
		enableDLegerCommitLog=true
		dLegerSelfId=n10
		dLegerPeers= n0-mq-broker-0.mq-hl.prod.svc.cluster.local.:40911 ; n1-[fd00::1]:40911;n2-[fe80::1%eth0]:1; \
			n3-mq_broker_1:2;n10 - 192.0.2.1:3;`))
	want := []store.Peer{
		{ID: "n0", Addr: "mq-broker-0.mq-hl.prod.svc.cluster.local.:40911"}, {ID: "n1", Addr: "[fd00::1]:40911"},
		{ID: "n2", Addr: "[fe80::1%eth0]:1"}, {ID: "n3", Addr: "mq_broker_1:2"}, {ID: "n10", Addr: "192.0.2.1:3"},
	}
	if !reflect.DeepEqual(c.Store.Peers, want) {
		t.Errorf("got %v, want %v", c.Store.Peers, want)
	}
	for _, list := range []string{"n0-fd00::1:40911", "n0-a", "n0-a:1,n1-b:1", "n0-a b:1", "n0-${HOST}:1", "n0-a:1；n1-b:1"} {
		if _, err := Load(Flags{Store: "d", ID: "n0", Peers: list}); err == nil || !strings.Contains(err.Error(), "dLegerPeers") {
			t.Errorf("%s: got %v", list, err)
		}
	}
}
