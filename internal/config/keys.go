package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"time"

	"dlnode/internal/broker"
	"dlnode/store"
)

// A Key is one setting. Its name is RocketMQ's wherever RocketMQ has one.
type Key struct {
	Name string
	Help string
	value
	needs *condition // nil if the key always acts
}

// A value is the syntax of a key, and where it goes.
type value struct {
	Accepts string
	apply   func(c *Config, text string) error
}

// errUnacceptable is apply's error when Accepts says all there is to say.
var errUnacceptable = errors.New("unacceptable")

// A condition is a mode outside of which a key would do nothing.
type condition struct {
	text  string
	holds func(*Config) bool
}

var (
	inRaftMode = &condition{"Raft mode (--peers, or enableDLegerCommitLog=true)", func(c *Config) bool { return c.raft }}
	underAsync = &condition{"flushDiskType=ASYNC_FLUSH", func(c *Config) bool {
		return c.Store.Flush == store.AsyncFlush || c.Store.Flush == store.FlushDefault && !c.raft
	}}
)

// Keys lists every setting.
var Keys = []Key{
	{
		Name: "storePathRootDir", Help: "the store's directory, as --store",
		value: text("a path", func(s string) bool { return s != "" }, func(c *Config, v string) { c.Store.Dir = v }),
	},
	{
		Name: "listenPort", Help: "the client port; 0 takes any free one (default 10911)",
		value: number(0, math.MaxUint16, func(c *Config, v int) { c.listenPort = v }),
	},
	{
		Name: "bindAddress", Help: "the address to listen on (default brokerIP1, or 127.0.0.1)",
		value: host(func(c *Config, v string) { c.bindAddress = v }),
	},
	{
		Name: "brokerIP1", Help: "the address that clients are told to dial (default bindAddress)",
		value: host(func(c *Config, v string) { c.advertiseHost = v }),
	},
	{
		Name: "brokerClusterName", Help: "the cluster's name in routes (default DefaultCluster)",
		value: name(func(c *Config, v string) { c.Broker.ClusterName = v }),
	},
	{
		Name: "brokerName", Help: "the broker's name in routes; the same on every member (default broker-a)",
		value: name(func(c *Config, v string) { c.Broker.BrokerName = v }),
	},
	{
		Name: "autoCreateTopicEnable", Help: "whether a first send creates its topic (default true)",
		value: boolean(func(c *Config, v bool) { c.Broker.DisableAutoCreateTopic = !v }),
	},
	{
		Name: "defaultTopicQueueNums", Help: "the most queues that such a topic gets (default 8)",
		value: number(1, 1024, func(c *Config, v int) { c.Broker.DefaultTopicQueues = v }),
	},
	{
		Name: "maxMessageSize", Help: "the largest body or batch, in bytes (default 4194304)",
		value: number(1, broker.MessageSizeLimit, func(c *Config, v int) { c.Store.MaxMessageSize, c.Broker.MaxMessageSize = v, v }),
	},
	{
		Name: "flushDiskType", Help: "whether an ack waits for fsync (default SYNC_FLUSH in Raft mode, else ASYNC_FLUSH)",
		value: either("SYNC_FLUSH", store.SyncFlush, "ASYNC_FLUSH", store.AsyncFlush, func(c *Config, v store.FlushMode) { c.Store.Flush = v }),
	},
	{
		Name: "flushIntervalCommitLog", Help: "the time between syncs under ASYNC_FLUSH (default 500)",
		value: milliseconds(1, 86_400_000, func(c *Config, v time.Duration) { c.Store.FlushInterval = v }),
		needs: underAsync,
	},
	{
		Name: "transientStorePoolEnable", Help: "write through a buffer, not the mapping (default true under SYNC_FLUSH)",
		value: either("true", store.WriteBuffered, "false", store.WriteMapped, func(c *Config, v store.WritePath) { c.Store.WritePath = v }),
	},
	{
		Name: "mappedFileSizeCommitLog", Help: "the size of a log segment, in bytes (default 1073741824)",
		value: number(4096, math.MaxInt32, func(c *Config, v int) { c.Store.SegmentSize = int64(v) }),
	},
	{
		Name: "mappedFileSizeConsumeQueue", Help: "the size of a queue file, in bytes (default 6000000)",
		value: number(20, math.MaxInt32, func(c *Config, v int) { c.Store.QueueFileSize = int64(v) }),
	},
	{
		Name: "maxHashSlotNum", Help: "hash slots in an index file (default 5000000)",
		value: number(1, 100_000_000, func(c *Config, v int) { c.Store.IndexSlots = v }),
	},
	{
		Name: "maxIndexNum", Help: "entries in an index file (default 20000000)",
		value: number(2, 100_000_000, func(c *Config, v int) { c.Store.IndexEntries = v }),
	},
	{
		Name: "enableDLegerCommitLog", Help: "Raft mode; --peers turns it on (default false)",
		value: boolean(func(c *Config, v bool) { c.raft = v }),
	},
	{
		Name: "dLegerPeers", Help: "the group's members, as --peers",
		value: value{"id-host:port for each member, joined by ';'", func(c *Config, s string) (err error) {
			c.Store.Peers, err = store.ParsePeers(s)
			return err
		}},
		needs: inRaftMode,
	},
	{
		Name: "dLegerSelfId", Help: "this node's id, as --id",
		value: name(func(c *Config, v string) { c.Store.ID = v }),
	},
	{
		Name: "dLegerGroup", Help: "the group's name; members refuse peers of another",
		value: name(func(c *Config, v string) { c.Store.Group = v }),
		needs: inRaftMode,
	},
	{
		Name: "dLegerElectionTimeout", Help: "how long a leader may be silent (default 300); dlnode's own key",
		value: milliseconds(100, 60_000, func(c *Config, v time.Duration) { c.Store.ElectionTimeout = v }),
		needs: inRaftMode,
	},
	{
		Name: "failoverRoutes", Help: "list a follower as a write-only broker, so producers outlive the leader (default true); dlnode's own key",
		value: boolean(func(c *Config, v bool) { c.Broker.DisableFailoverRoutes = !v }),
		needs: inRaftMode,
	},
}

func text(accepts string, valid func(string) bool, set func(*Config, string)) value {
	return value{accepts, func(c *Config, s string) error {
		if !valid(s) {
			return errUnacceptable
		}
		set(c, s)
		return nil
	}}
}

// Names and hosts go into routes, which some clients parse by splitting on
// punctuation.
var isName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,126}$`).MatchString

func isHost(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil || isName(s)
}

func name(set func(*Config, string)) value {
	return text("up to 127 letters, digits, '_', '.' or '-'", isName, set)
}

func host(set func(*Config, string)) value {
	return text("an IP address or a host name, without a port", isHost, set)
}

func number(lowest, highest int, set func(*Config, int)) value {
	return value{fmt.Sprintf("%d to %d", lowest, highest), func(c *Config, s string) error {
		n, err := strconv.Atoi(s)
		if err != nil || n < lowest || n > highest {
			return errUnacceptable
		}
		set(c, n)
		return nil
	}}
}

func milliseconds(lowest, highest int, set func(*Config, time.Duration)) value {
	v := number(lowest, highest, func(c *Config, n int) { set(c, time.Duration(n)*time.Millisecond) })
	v.Accepts += " milliseconds"
	return v
}

func either[T any](nameA string, a T, nameB string, b T, set func(*Config, T)) value {
	choices := map[string]T{nameA: a, nameB: b}
	return value{nameA + " or " + nameB, func(c *Config, s string) error {
		v, ok := choices[s]
		if !ok {
			return errUnacceptable
		}
		set(c, v)
		return nil
	}}
}

func boolean(set func(*Config, bool)) value {
	return either("true", true, "false", false, set)
}
