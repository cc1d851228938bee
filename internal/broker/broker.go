// Package broker serves RocketMQ's clients, as broker and as name server, from
// one store.
//
// Each connection has a goroutine that reads requests and answers those that the
// local replica can. The rest become jobs in the connection's lane, which takes
// them to the leader, here or on another node. At all times:
//
//   - A connection's writes are stored in the order in which it sent them.
//   - A write is tried again only if it was certainly not stored.
//   - Only a confirmed leader says that a topic, queue or offset does not exist.
//   - A connection holds bounded memory: past the bound it is not read.
//   - Nothing that a store callback runs waits for a client.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/base/acl"
	"dlnode/internal/base/wait"
	"dlnode/internal/broker/replicas"
	"dlnode/internal/server/namesrv"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// MessageSizeLimit is the largest MaxMessageSize. It leaves room in a frame for
// a pull's header and the rest of the record.
const MessageSizeLimit = remoting.MaxFrameSize - 1<<20

const (
	// drainLimit is how long a connection that is ending may take to get its answers.
	drainLimit = 3 * time.Second
	// closeLinger lets clients react to the last answers. The Go client waits
	// out its timeout on a request that meets a closed socket, 30 s for a pull.
	closeLinger = 50 * time.Millisecond
	sweepPeriod = 250 * time.Millisecond
	// forever is a timeout that never comes, and is safe to compute with.
	forever = 50 * 365 * 24 * time.Hour
)

// Options configure a Broker. Store and Listener are required.
type Options struct {
	Store     *store.Store
	Listener  net.Listener
	VIP       net.Listener   // a second client port, or nil
	Advertise string         // the address that clients dial; by default the listener's
	Balancer  string         // if set, the one address that routes give for the whole group
	StoreHost netip.AddrPort // what Store writes into records as this node's address
	Logger    hclog.Logger

	ClusterName        string // default DefaultCluster
	BrokerName         string // the same on every node of a group; default broker-a
	DefaultTopicQueues int    // the most queues that a topic created by a send gets; default 8
	MaxMessageSize     int    // of a body or a batch, in bytes; default 4 MiB

	MasterAddr          string        // a Java master's client port, for its slave
	BrokerID            int64         // of a classic slave in routes
	Permission          int           // 4 lets clients pull and 2 send; default 6, negative for neither
	UniqueKeyQueryCount int           // the most hits of a query by unique key; default 32
	IdleTimeout         time.Duration // how long a connection may stay silent; default 120 s, negative for ever
	OffsetFlushInterval time.Duration // how long offsets that came inside pulls gather before they are stored

	Transactions TransactionOptions
	Timers       TimerOptions

	DisableAutoCreateTopic bool
	DisableAutoCreateGroup bool
	DisableFailoverRoutes  bool
	DisableBacklogPace     bool
	DisableLongPolling     bool // a pull then waits 1 s at most
	SlaveRead              bool // send consumers of cold messages to a replica
	OffsetCheckInSlave     bool // a replica with no leader to ask may itself say that an offset is wrong

	DuplicateWindow time.Duration // for how long a retry is stored once; default two minutes, negative for not at all
	Topics          TopicOptions
	NameServers     NameServerOptions
	Settings        map[string]string // what tools are shown as the node's configuration

	PropertyFilter bool          // consumers may subscribe with SQL92
	FilterRetries  bool          // and their retries are held to that too
	DropReplies    bool          // a reply is delivered, and not stored
	LockLife       time.Duration // how long a queue lock lasts unless it is renewed; default 60 s

	limits         consumeLimits
	backlogFrom    int64         // bytes behind the log's end
	resetGrace     time.Duration // how long a push consumer has to act on the notice of a reset
	Security       Security
	MaxConnections int // of clients; default 50,000, or what the limit on open files allows

	greetingLimit  time.Duration // from a connection's first byte to the end of its handshake, or of its first header
	stallLimit     time.Duration // how long a client may leave its answers unread
	heartbeatLimit time.Duration // how long a consumer stays in its groups without one
	holdLimit      time.Duration // how long a request waits for a leader; clients give a send 3 s
}

func (o Options) withDefaults() (Options, error) {
	if o.Store == nil || o.Listener == nil {
		return o, errors.New("a broker needs a store and a listener")
	}
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	o.Advertise = cmp.Or(o.Advertise, o.Listener.Addr().String())
	o.ClusterName = cmp.Or(o.ClusterName, "DefaultCluster")
	o.BrokerName = cmp.Or(o.BrokerName, "broker-a")
	o.DefaultTopicQueues = cmp.Or(o.DefaultTopicQueues, 8)
	o.MaxMessageSize = cmp.Or(o.MaxMessageSize, 4<<20)
	o.Permission = max(cmp.Or(o.Permission, permRead|permWrite), 0)
	o.UniqueKeyQueryCount = cmp.Or(o.UniqueKeyQueryCount, 32)
	if o.IdleTimeout = cmp.Or(o.IdleTimeout, 120*time.Second); o.IdleTimeout < 0 || o.IdleTimeout > forever {
		o.IdleTimeout = forever
	}
	o.DuplicateWindow = cmp.Or(o.DuplicateWindow, 2*time.Minute)
	o.Topics.Max, o.Topics.Region = cmp.Or(o.Topics.Max, 50_000), cmp.Or(o.Topics.Region, "DefaultRegion")
	o.limits, o.resetGrace = o.limits.withDefaults(), cmp.Or(o.resetGrace, defaultResetGrace)
	o.backlogFrom = cmp.Or(o.backlogFrom, defaultBacklogFrom)
	o.greetingLimit = cmp.Or(o.greetingLimit, 10*time.Second)
	o.stallLimit = min(o.IdleTimeout, cmp.Or(o.stallLimit, 120*time.Second))
	o.heartbeatLimit = cmp.Or(o.heartbeatLimit, 120*time.Second)
	o.holdLimit = cmp.Or(o.holdLimit, 2*time.Second)
	switch {
	case o.DefaultTopicQueues < 1 || o.DefaultTopicQueues > MaxQueues:
		return o, fmt.Errorf("defaultTopicQueueNums %d: want 1 to %d", o.DefaultTopicQueues, MaxQueues)
	case o.MaxMessageSize < 1 || o.MaxMessageSize > MessageSizeLimit:
		return o, fmt.Errorf("maxMessageSize %d: want 1 to %d", o.MaxMessageSize, MessageSizeLimit)
	case o.Permission > permRead|permWrite|permInherit:
		return o, fmt.Errorf("brokerPermission %d: want 0 to 7", o.Permission)
	case o.UniqueKeyQueryCount < 1:
		return o, fmt.Errorf("defaultQueryMaxNum %d: want 1 or more", o.UniqueKeyQueryCount)
	case strings.ContainsAny(o.ClusterName, nameEnd+valueEnd):
		return o, fmt.Errorf("brokerClusterName %q holds a property separator", o.ClusterName)
	}
	return o, nil
}

// Broker is one node's client port.
type Broker struct {
	opts  Options
	store *store.Store
	log   hclog.Logger

	topics       topicTable
	groups       groupTable
	parsedGroups parsedGroups
	logged       loggedGroups
	rates        rates
	backlog      backlogPace
	readsAside   chan struct{} // has an element for each that is under way: see slowReads
	repeats      repeats
	registrar    *namesrv.Registrar
	offsets      *offsetWriter
	replicas     *replicas.Set
	namedMaster  atomic.Pointer[string] // the client address that a name server has given a slave
	locks        *lockKeeper
	parked       atomic.Int64 // the cost of all parked pulls

	serving context.Context // ends when Close begins: no new work is taken
	stop    context.CancelFunc
	ctx     context.Context // ends when Close stops waiting for work already taken
	abort   context.CancelFunc

	mu    sync.Mutex
	conns map[*conn]struct{}

	seats      seats
	complaints complaints

	accepting, connected, background sync.WaitGroup
	closeOnce                        sync.Once
	closeErr                         error
}

// Open serves clients on opts.Listener until Close.
func Open(opts Options) (*Broker, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	b := &Broker{opts: opts, store: opts.Store, log: opts.Logger, conns: make(map[*conn]struct{})}
	b.ctx, b.abort = context.WithCancel(context.Background())
	b.serving, b.stop = context.WithCancel(b.ctx)
	b.initBacklogPace()
	b.readsAside = make(chan struct{}, asidePerNode)
	b.topics.builtin = b.builtinTopics()
	b.rates.add(b.sample())
	b.setLimits()
	b.startRegistering()
	b.logged.meta = b.store.Meta
	b.groups.usable, b.groups.balanced, b.groups.changed = b.usable, opts.Balancer != "", make(chan struct{}, 1)
	b.startOffsetWriter()
	b.watchRetention()
	b.startLockKeeper()
	b.groups.notifies = func(name string) bool {
		g, _, _ := b.group(name)
		return g.Notify
	}
	b.accepting.Go(func() { b.acceptLoop(opts.Listener) })
	if opts.VIP != nil {
		b.accepting.Go(func() { b.acceptLoop(opts.VIP) })
	}
	b.background.Go(b.mirrorLoop)
	b.background.Go(b.sweepLoop)
	b.background.Go(b.watchGroups)
	b.background.Go(b.sampleLoop)
	b.background.Go(b.checkLoop)
	return b, nil
}

// Close closes the listener, answers parked pulls and pending sends, stores
// consumer offsets and ends every connection. The store stays open.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		defer time.AfterFunc(drainLimit, b.abort).Stop()
		b.stop()
		if b.closeErr = b.opts.Listener.Close(); b.opts.VIP != nil {
			b.closeErr = errors.Join(b.closeErr, b.opts.VIP.Close())
		}
		b.accepting.Wait()
		conns := b.connections()
		for _, c := range conns {
			c.lane.drain()
		}
		if len(conns) > 0 {
			wait.Sleep(b.ctx, closeLinger)
		}
		for _, c := range conns {
			c.socket.stopReading()
		}
		b.connected.Wait()
		b.offsets.close()
		b.abort()
		b.background.Wait()
	})
	return b.closeErr
}

// permits refuses what brokerPermission does not allow: permRead or permWrite.
func (b *Broker) permits(perm int) error {
	if b.opts.Permission&perm != 0 {
		return nil
	}
	what := "pulls"
	if perm == permWrite {
		what = "sends"
	}
	return refuse(remoting.NoPermission, "this broker takes no %s: its brokerPermission is %d", what, b.opts.Permission)
}

func (b *Broker) acceptLoop(ln net.Listener) {
	for {
		nc, err := ln.Accept()
		if err != nil {
			if b.serving.Err() != nil || errors.Is(err, net.ErrClosed) {
				return
			}
			b.log.Warn("cannot accept a client", "error", err)
			wait.Sleep(b.serving, time.Second) // out of descriptors, until a client leaves
			continue
		}
		c := newConn(b, nc)
		b.seats.enter(c)
		b.mu.Lock()
		b.conns[c] = struct{}{}
		b.mu.Unlock()
		b.connected.Go(func() { b.serveConn(c) })
	}
}

func (b *Broker) serveConn(c *conn) {
	c.serve()
	b.seats.move(c, waitingSeat)
	b.mu.Lock()
	delete(b.conns, c)
	b.mu.Unlock()
}

func (b *Broker) connections() []*conn {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.conns))
}

// sweepLoop watches the deadlines that are too many to have a timer each.
func (b *Broker) sweepLoop() {
	var last leader
	var judged *acl.Rules
	var reset string
	var registered standing
	for wait.Sleep(b.ctx, sweepPeriod) {
		now, current := time.Now(), b.leader()
		for _, c := range b.connections() {
			c.lane.sweep(now, current)
			c.sweepMembership(now, current.known() && current != last)
		}
		last = current
		b.sweepGates(now)
		b.revoke(&judged)
		b.wakeResetPulls(&reset)
		b.repeats.sweep(now, b.opts.DuplicateWindow)
		b.watchStanding(&registered)
	}
}

// leader is where writes go. The zero value means that no leader is known.
type leader struct {
	local bool
	addr  string // of another node's client port
}

func (l leader) known() bool { return l != leader{} }

func (b *Broker) leader() leader {
	switch addr, self, ok := b.store.LeaderAddr(); {
	case !ok:
		return leader{}
	case self:
		return leader{local: true}
	default:
		return leader{addr: addr}
	}
}
