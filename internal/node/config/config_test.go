package config

import (
	"reflect"
	"strings"
	"testing"
)

const peers = "n0-127.0.0.1:40911;n1-127.0.0.1:40912;n2-127.0.0.1:40913"

func load(t *testing.T, f Flags) *Config {
	t.Helper()
	c, err := Load(f)
	if err != nil {
		t.Fatal(err)
	}
	c.given = nil // it repeats the input, and tests compare effects
	return c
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
		{Flags{Set: []string{"flushdisktype=SYNC_FLUSH"}}, "did you mean flushDiskType?"},
		{Flags{Set: []string{"listenPort=65536"}}, "want 0 to 65535"},
		{Flags{Set: []string{"mappedFileSizeCommitLog=4095"}}, "want 4096 to 2147483647"},
		{Flags{Set: []string{"brokerName=a,b"}}, "letters, digits"},
		{Flags{Set: []string{"brokerIP1=127.0.0.1:1"}}, "without a port"},
		{Flags{Set: []string{"storePathRootDir=e"}}, `--store makes storePathRootDir "d", but --set makes it "e"`},
		{Flags{Set: []string{"enableDLegerCommitLog=true"}}, "give --peers"},
		{Flags{Peers: peers, ID: "n0", Set: []string{"enableDLegerCommitLog=false"}}, "--peers makes enableDLegerCommitLog"},
		{Flags{Peers: peers}, "give --id"},
		{Flags{Peers: peers, ID: "n3"}, "want one of n0, n1, n2"},
		{Flags{Peers: "n0", ID: "n0"}, "--peers: dLegerPeers"},
		{Flags{Set: []string{"fromAnotherVersion=1"}}, "--set: fromAnotherVersion: dlnode knows no such key"},
		{Flags{Set: []string{"authorizationEnabled=TRUE"}}, `authorizationEnabled: "TRUE": want false: dlnode has no ACL 2.0`},
		{Flags{Set: []string{"aclEnable=yes"}}, "want true or false"},
		{Flags{Set: []string{"enableLmq=true"}}, "enableLmq"},
		{Flags{Set: []string{"enableMultiDispatch=true"}}, "enableMultiDispatch"},
		{Flags{Set: []string{"messageStorePlugIn=a.B"}}, "want no value"},
		{Flags{Set: []string{"brokerRole=SLAVE", "brokerId=0"}}, "want 1 or more on a SLAVE"},
		{Flags{Set: []string{"haListenPort=10911"}}, "other than listenPort"},
		{Flags{Set: []string{"brokerRole=SYNC_MASTER", "listenPort=65535"}}, "haListenPort must be set"},
		{Flags{Set: []string{"brokerRole=SYNC_MASTER", "haHousekeepingInterval=100"}}, "haHousekeepingInterval"},
		{Flags{Set: []string{"deleteWhen=04,05"}}, "joined by ';'"},
		{Flags{Set: []string{"deleteWhen=24"}}, "0 to 23"},
		{Flags{Set: []string{"brokerIP1=192.0.2.300"}}, "want an IP address"},
		{Flags{Peers: peers, ID: "n0", Set: []string{"brokerRole=BOSS"}}, "want ASYNC_MASTER, SYNC_MASTER or SLAVE"},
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

func TestTheHAPortOpensOnlyWhenAsked(t *testing.T) {
	for settings, want := range map[string]string{
		"":                                   "",
		"brokerIP2=127.0.0.2":                "",
		"brokerRole=SYNC_MASTER":             "127.0.0.1:7001",
		"haListenPort=9":                     "127.0.0.1:9",
		"haListenPort=9 brokerIP1=::1":       "[::1]:9",
		"haListenPort=9 brokerIP2=127.0.0.2": "127.0.0.2:9",
		"haListenPort=9 brokerIP1=192.0.2.1 brokerIP2=192.0.2.1 bindAddress=0.0.0.0":                      "0.0.0.0:9",
		"haListenPort=9 brokerRole=SLAVE enableDLegerCommitLog=true dLegerSelfId=n0 dLegerPeers=" + peers: "",
	} {
		if got := load(t, Flags{Store: "d", Set: strings.Fields(settings)}).HAListen(7000); got != want {
			t.Errorf("%s: the HA port is %q, want %q", settings, got, want)
		}
	}
}
