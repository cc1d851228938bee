package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// A classic slave whose master is up is a follower like any other. One that
// is alone answers what it can from its own replica, keeps the offsets that it is
// given, and hands them over when the master is back.

const (
	// handOverPeriod is how often a slave looks whether its master is owed anything.
	handOverPeriod = 50 * time.Millisecond
	handOverLimit  = 10 * time.Second
	// handOverCount keeps a request within the smallest body that a master takes.
	handOverCount = 1000
	// slaveGrace is how long a master that has had a slave holds offset queries
	// after it starts. The Go client gives a query 3 s.
	slaveGrace = 2 * time.Second
	maxSlaves  = 64
)

var (
	errNoMaster    = errors.New("this node is a slave, and its master is away: it serves reads and offsets only")
	errHandingOver = errors.New("this slave has yet to give its master the offsets that it took meanwhile")
)

// PairName is what a master and its slaves must agree on.
func PairName(o Options) string {
	return cmp.Or(o.ClusterName, "DefaultCluster") + "/" + cmp.Or(o.BrokerName, "broker-a")
}

func isClassic(role store.Role) bool { return role == store.RoleMaster || role == store.RoleSlave }

func (b *Broker) onSlave() bool { return b.store.Status().Role == store.RoleSlave }

// alone reports whether this is a slave with no master to forward to.
func (b *Broker) alone() bool { return !b.leader().known() && b.onSlave() }

// leadAlone does a job on a slave without a master. The store refuses those that write to its log.
func (j *job) leadAlone() (blocking func()) {
	if j.req.Code == remoting.GetQueue { // a slave may lag, so it cannot say that an offset is wrong
		j.giveUp(errNoMaster)
		return nil
	}
	return j.kind.lead(j)
}

// mustFollowHandOver reports whether forwarding j now could overtake offsets that this slave has kept.
func (b *Broker) mustFollowHandOver(j *job) bool {
	return (j.req.Code == remoting.QueryConsumerOffset || j.req.Code == remoting.UpdateConsumerOffset) && b.offsets.kept.owed()
}

// slaveTable is what a master has heard from its slaves' brokers.
type slaveTable struct {
	// heard ends once a slave has handed over, or none is waited for.
	heard     context.Context
	markHeard context.CancelFunc

	mu  sync.Mutex
	ids map[string]int // by client address
}

func (w *offsetWriter) startClassic() {
	role := w.b.store.Status().Role
	w.loadKept()
	var grace time.Duration
	if role == store.RoleMaster && w.kept.state.HadSlave {
		grace = slaveGrace
	}
	w.slaves.heard, w.slaves.markHeard = context.WithTimeout(w.b.serving, grace)
	if isClassic(role) {
		w.wg.Go(w.handOverLoop)
	}
}

// addSlaves lists a pair's slaves beside the master's address.
func (b *Broker) addSlaves(addrs map[int]string, status store.Status) {
	if status.Role == store.RoleSlave {
		if addrs[0] != b.opts.Advertise {
			addrs[b.slaveID()] = b.opts.Advertise
		}
		return
	}
	slaves := &b.offsets.slaves
	slaves.mu.Lock()
	defer slaves.mu.Unlock()
	for _, m := range status.Members[1:] {
		if id, ok := slaves.ids[m.ClientAddr]; ok {
			addrs[id] = m.ClientAddr
		}
	}
}

func (b *Broker) slaveID() int { return int(min(max(b.opts.BrokerID, 1), math.MaxInt32)) }

// handOverLoop runs for as long as the node is a slave. Its connection shows when the master has restarted.
func (w *offsetWriter) handOverLoop() {
	b := w.b
	var up *upstream
	defer func() { up.close() }()
	for last := (leader{}); ; {
		if _, self, err := b.store.WaitLeader(b.serving); err != nil || self {
			w.signal() // a round stores what a promoted slave has kept
			return
		}
		to := b.leader()
		if up != nil && (to != last || up.client.Err() != nil) {
			up.close()
			up = nil
		}
		if last = to; to.addr != "" && (up == nil || w.kept.owed()) {
			up = w.handOver(up, to.addr)
		}
		if !w.kept.empty() {
			w.exclusively(func() {
				// If this fails they stay, which does no harm.
				_ = w.dropKept(func(key string, k keptOffset) bool {
					_, counts := b.keptChange(key, k)
					return !counts
				})
			})
		}
		if !wait.Sleep(b.serving, handOverPeriod) {
			return
		}
	}
}

// handOver returns the connection for the next time, or nil after a failure.
func (w *offsetWriter) handOver(up *upstream, addr string) *upstream {
	b := w.b
	ctx, cancel := context.WithTimeout(b.serving, handOverLimit)
	defer cancel()
	if up == nil {
		client, err := b.dial(ctx, addr, otherNode)
		if err != nil {
			return nil // its store starts before its broker, and stops after it
		}
		up = &upstream{client: client}
	}
	state, taken := w.kept.snapshot()
	for keys, more := slices.Collect(maps.Keys(state.Offsets)), true; more; {
		n := min(len(keys), handOverCount)
		more = n < len(keys)
		h := handOver{Addr: b.opts.Advertise, BrokerID: b.slaveID(), Offsets: map[string]keptOffset{}, More: more}
		for _, key := range keys[:n] {
			h.Offsets[key] = state.Offsets[key]
		}
		keys = keys[n:]
		resp, err := up.client.Call(ctx, &remoting.Command{Code: remoting.HandOver, Body: toJSON(h)})
		if err == nil && resp.Code != remoting.Success {
			b.log.Warn("the master refuses this slave's offsets", "code", resp.Code, "remark", resp.Remark)
			wait.Sleep(b.serving, time.Second)
		}
		if err != nil || resp.Code != remoting.Success {
			up.close()
			return nil
		}
	}
	w.kept.markHanded(taken)
	return up
}

// handOver is the body of a HandOver request.
type handOver struct {
	Addr     string                `json:"clientAddr"`
	BrokerID int                   `json:"brokerId"`
	Offsets  map[string]keptOffset `json:"offsets,omitempty"`
	More     bool                  `json:"more,omitempty"`
}

func parseHandOver(f *fields) (h handOver) {
	if err := json.Unmarshal(f.req.Body, &h); err != nil {
		f.check(fmt.Errorf("a slave's offsets: %w", err))
	}
	if h.BrokerID < 1 || h.Addr == "" || len(h.Addr) > 300 || len(h.Offsets) > handOverCount {
		f.check(fmt.Errorf("a slave's offsets: want a brokerId above 0, a clientAddr of up to 300 bytes, and at most %d offsets", handOverCount))
	}
	for key, k := range h.Offsets {
		_, err := parseOffsetKey(key)
		if f.check(err); k.Offset < 0 {
			f.check(fmt.Errorf("offset %d: want 0 or more", k.Offset))
		}
	}
	return h
}

func (c *conn) takeHandOver(h handOver) (_ *remoting.Command, err error) {
	b, w := c.b, c.b.offsets
	if b.store.Status().Role != store.RoleMaster {
		return nil, refuse(remoting.SystemError, "only a classic master has slaves")
	}
	w.exclusively(func() {
		if err = b.mergeKept(h.Offsets); err != nil {
			return
		}
		if state, _ := w.kept.snapshot(); !state.HadSlave {
			state.HadSlave = true
			_ = w.saveKept(state, false) // a full disk only costs the next start its wait
		}
	})
	if err != nil || h.More {
		return new(remoting.Command), err
	}
	w.slaves.markHeard()
	w.slaves.mu.Lock()
	defer w.slaves.mu.Unlock()
	if w.slaves.ids == nil || len(w.slaves.ids) >= maxSlaves {
		w.slaves.ids = map[string]int{}
	}
	w.slaves.ids[strings.Clone(h.Addr)] = h.BrokerID
	return new(remoting.Command), nil
}

type promotion struct {
	role  store.ClassicRole
	force bool
}

func parsePromotion(f *fields) promotion {
	p := promotion{force: f.bool("force")}
	switch role := f.text("brokerRole"); role {
	case "ASYNC_MASTER":
	case "SYNC_MASTER":
		p.role = store.SyncMaster
	default:
		f.check(fmt.Errorf("field brokerRole is %.40q: want ASYNC_MASTER or SYNC_MASTER", role))
	}
	return p
}

func (b *Broker) promote(p promotion) (*remoting.Command, error) {
	st := b.store.Status()
	if st.Role == store.RoleMaster && st.Problem != "" && !p.force {
		return nil, errors.New(st.Problem)
	}
	if st.Role == store.RoleSlave && len(st.Members) > 1 && !p.force {
		return nil, fmt.Errorf("this slave is still connected to its master %q, and two masters would diverge: stop that first, or use --force", st.Members[0].ID)
	}
	return new(remoting.Command), b.store.Promote(p.role)
}
