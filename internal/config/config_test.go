package config

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"dlnode/store"
)

const peers = "n0-127.0.0.1:40911;n1-127.0.0.1:40912;n2-127.0.0.1:40913"

func load(t *testing.T, f Flags) *Config {
	t.Helper()
	c, err := Load(f)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// TestEveryKeyActs gives each key a value, and requires exactly the named change.
func TestEveryKeyActs(t *testing.T) {
	base := []string{"storePathRootDir=d", "enableDLegerCommitLog=true", "dLegerPeers=" + peers, "dLegerSelfId=n0", "flushDiskType=ASYNC_FLUSH"}
	tests := map[string]func(*Config){
		"storePathRootDir=a,b=c":          func(c *Config) { c.Store.Dir = "a,b=c" },
		"listenPort=0":                    func(c *Config) { c.listenPort = 0 },
		"bindAddress=::1":                 func(c *Config) { c.bindAddress, c.advertiseHost = "::1", "::1" },
		"brokerIP1=127.0.0.2":             func(c *Config) { c.bindAddress, c.advertiseHost = "127.0.0.2", "127.0.0.2" },
		"brokerClusterName=east":          func(c *Config) { c.Broker.ClusterName = "east" },
		"brokerName=broker-b":             func(c *Config) { c.Broker.BrokerName = "broker-b" },
		"autoCreateTopicEnable=false":     func(c *Config) { c.Broker.DisableAutoCreateTopic = true },
		"defaultTopicQueueNums=2":         func(c *Config) { c.Broker.DefaultTopicQueues = 2 },
		"maxMessageSize=1000":             func(c *Config) { c.Store.MaxMessageSize, c.Broker.MaxMessageSize = 1000, 1000 },
		"flushDiskType=SYNC_FLUSH":        func(c *Config) { c.Store.Flush = store.SyncFlush },
		"flushIntervalCommitLog=20":       func(c *Config) { c.Store.FlushInterval = 20 * time.Millisecond },
		"transientStorePoolEnable=false":  func(c *Config) { c.Store.WritePath = store.WriteMapped },
		"transientStorePoolEnable=true":   func(c *Config) { c.Store.WritePath = store.WriteBuffered },
		"mappedFileSizeCommitLog=8388608": func(c *Config) { c.Store.SegmentSize = 8 << 20 },
		"mappedFileSizeConsumeQueue=200":  func(c *Config) { c.Store.QueueFileSize = 200 },
		"maxHashSlotNum=7":                func(c *Config) { c.Store.IndexSlots = 7 },
		"maxIndexNum=9":                   func(c *Config) { c.Store.IndexEntries = 9 },
		"enableDLegerCommitLog=true":      func(*Config) {}, // base would be refused without it
		"dLegerPeers=n0-localhost:1":      func(c *Config) { c.Store.Peers = []store.Peer{{ID: "n0", Addr: "localhost:1"}} },
		"dLegerSelfId=n2":                 func(c *Config) { c.Store.ID = "n2" },
		"dLegerGroup=g":                   func(c *Config) { c.Store.Group = "g" },
		"dLegerElectionTimeout=150":       func(c *Config) { c.Store.ElectionTimeout = 150 * time.Millisecond },
		"failoverRoutes=false":            func(c *Config) { c.Broker.DisableFailoverRoutes = true },
	}
	tested := map[string]bool{}
	for setting, change := range tests {
		key, _, _ := strings.Cut(setting, "=")
		tested[key] = true
		want := load(t, Flags{Set: base})
		change(want)
		if got := load(t, Flags{Set: append(base, setting)}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", setting, got, want)
		}
	}
	for _, key := range Keys {
		if !tested[key.Name] {
			t.Errorf("%s has no case here", key.Name)
		}
	}
}

func TestEveryKeyRefusesABadValueByName(t *testing.T) {
	for _, key := range Keys {
		_, err := Load(Flags{Set: []string{key.Name + "="}})
		if want := key.Name + `: "": want ` + key.Accepts; err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range Keys {
		if !strings.Contains(string(manual), "| `"+key.Name+"` |") {
			t.Errorf("docs/cli.md has no row for %s", key.Name)
		}
	}
}

func TestAddresses(t *testing.T) {
	const bound = 7000
	tests := []struct {
		flags        Flags
		listen, host string
		port         int
	}{
		{Flags{}, "127.0.0.1:10911", "127.0.0.1", bound},
		{Flags{Listen: "[::1]:0"}, "[::1]:0", "::1", bound},
		{Flags{Listen: ":1", Advertise: "mq.example:2"}, "0.0.0.0:1", "mq.example", 2},
		{Flags{Advertise: "mq.example:2"}, "127.0.0.1:10911", "mq.example", 2},
		{Flags{Set: []string{"brokerIP1=192.0.2.1", "listenPort=1"}}, "192.0.2.1:1", "192.0.2.1", bound},
		{Flags{Listen: "0.0.0.0:1", Set: []string{"brokerIP1=192.0.2.1"}}, "0.0.0.0:1", "192.0.2.1", bound},
	}
	for _, tt := range tests {
		tt.flags.Store = "d"
		c := load(t, tt.flags)
		if host, port := c.Advertise(bound); c.Listen() != tt.listen || host != tt.host || port != tt.port {
			t.Errorf("%+v: listens on %s and advertises %s port %d, want %s and %s port %d", tt.flags, c.Listen(), host, port, tt.listen, tt.host, tt.port)
		}
	}
}

func TestFlagsAreTheirKeys(t *testing.T) {
	byFlags := load(t, Flags{Peers: peers, ID: "n1", Store: "d", Listen: "127.0.0.1:1"})
	byKeys := load(t, Flags{Set: []string{"enableDLegerCommitLog=true", "dLegerPeers=" + peers, "dLegerSelfId=n1", "storePathRootDir=d", "listenPort=1"}})
	if !reflect.DeepEqual(byFlags, byKeys) {
		t.Errorf("the flags give %+v, and the keys %+v", byFlags, byKeys)
	}
}

func TestRefusals(t *testing.T) {
	tests := []struct {
		flags Flags
		want  string
	}{
		{Flags{Set: []string{"flushDiskType"}}, "want key=value"},
		{Flags{Set: []string{"flushdisktype=SYNC_FLUSH"}}, `unknown key "flushdisktype": want one of`},
		{Flags{Set: []string{"listenPort=65536"}}, "want 0 to 65535"},
		{Flags{Set: []string{"mappedFileSizeCommitLog=4095"}}, "want 4096 to 2147483647"},
		{Flags{Set: []string{"brokerName=a,b"}}, "letters, digits"},
		{Flags{Set: []string{"brokerIP1=127.0.0.1:1"}}, "without a port"},
		{Flags{Set: []string{"storePathRootDir=e"}}, `--store makes storePathRootDir "d", but --set makes it "e"`},
		{Flags{Set: []string{"dLegerPeers=" + peers}}, "dLegerPeers would do nothing"},
		{Flags{Set: []string{"dLegerGroup=g"}}, "dLegerGroup would do nothing"},
		{Flags{Set: []string{"enableDLegerCommitLog=true"}}, "give --peers"},
		{Flags{Peers: peers, ID: "n0", Set: []string{"enableDLegerCommitLog=false"}}, "--peers makes enableDLegerCommitLog"},
		{Flags{Peers: peers, ID: "n0", Set: []string{"flushIntervalCommitLog=5"}}, "needs flushDiskType=ASYNC_FLUSH"},
		{Flags{Peers: peers}, "give --id"},
		{Flags{Peers: peers, ID: "n3"}, "want one of n0, n1, n2"},
		{Flags{Peers: "n0", ID: "n0"}, "--peers: dLegerPeers"},
		{Flags{Listen: "10911"}, "--listen"},
		{Flags{Listen: ":10911"}, "--advertise or brokerIP1"},
		{Flags{Advertise: "localhost:0"}, "--advertise"},
	}
	for _, tt := range tests {
		tt.flags.Store = "d"
		if _, err := Load(tt.flags); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%+v: got %v, want %q", tt.flags, err, tt.want)
		}
	}
}
