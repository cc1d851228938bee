package broker

import (
	"cmp"
	"context"
	"hash/crc32"
	"time"

	"dlnode/internal/server/namesrv"
	"dlnode/internal/server/remoting"
	"dlnode/store"
)

// publishLimit is how long a change of topics waits for the name servers. Tools give it 5 s.
const publishLimit = time.Second

// NameServerOptions make a node register with RocketMQ's name servers.
type NameServerOptions struct {
	Addrs           []string
	Period, Timeout time.Duration // default 30 s and 6 s
	HAAddr          string        // where a classic master's slaves connect
	FindMaster      bool          // a slave follows the master that they name
}

func (b *Broker) startRegistering() {
	o := b.opts.NameServers
	b.registrar = namesrv.Start(b.serving, &b.background, namesrv.Options{
		Addrs: o.Addrs, Period: o.Period, Timeout: o.Timeout, Logger: b.log,
		Cluster: b.opts.ClusterName, Name: b.opts.BrokerName, Addr: cmp.Or(b.opts.Balancer, b.opts.Advertise), HAAddr: o.HAAddr,
		Dial:     func(ctx context.Context, addr string) (*remoting.Client, error) { return b.dial(ctx, addr, nameServer) },
		Describe: b.registration, MasterIs: b.masterIs,
	})
}

// publishTopics returns once the name servers have the topics as they are now, or have taken too long.
func (b *Broker) publishTopics() {
	ctx, cancel := context.WithTimeout(b.serving, publishLimit)
	defer cancel()
	b.registrar.Flush(ctx)
}

// standing is what decides the id that a node registers under. The zero value is not to register.
type standing struct {
	listed bool
	id     int
	term   uint64 // only the leader's
}

func (b *Broker) standing() standing {
	st := b.store.Status()
	switch st.Role {
	case store.RoleLeader, store.RoleMaster:
		return standing{true, 0, st.Term}
	case store.RoleSlave:
		return standing{listed: true, id: b.slaveID()}
	}
	var own standing
	for i, m := range st.Members {
		if m.ID == st.ID && !m.Learner && b.opts.Balancer == "" {
			own = standing{listed: true, id: i + 1}
		} else if m.ID != st.ID && m.ClientAddr == b.opts.Advertise {
			return standing{} // a name server gives a shared address one id, which must be 0
		}
	}
	return own
}

// watchStanding has the node register again when its part in the group has changed.
func (b *Broker) watchStanding(last *standing) {
	if len(b.opts.NameServers.Addrs) == 0 {
		return
	}
	if now := b.standing(); now != *last {
		*last = now
		b.registrar.Changed()
	}
}

func (b *Broker) registration(ctx context.Context) (r namesrv.Registration, listed bool, err error) {
	s := b.standing()
	r = namesrv.Registration{ID: s.id, Term: s.term}
	if !s.listed || s.id != 0 {
		return r, s.listed, nil
	}
	table, err := b.topicConfigTable()
	if err != nil {
		return r, false, err
	}
	for name, t := range table {
		t.Perm &= int32(b.opts.Permission) | permInherit
		table[name] = t
	}
	r.Topics = toJSON(table)
	r.Version = crc32.ChecksumIEEE(r.Topics)
	// A leader that was paused believes that it still is one.
	return r, true, b.store.ConfirmLeader(ctx)
}

func (b *Broker) masterIs(addr, haAddr string) {
	if addr != "" {
		b.namedMaster.Store(&addr)
	}
	if !b.opts.NameServers.FindMaster || !b.onSlave() || haAddr == "" {
		return
	}
	if err := b.store.SetMasterAddr(haAddr); err != nil {
		b.log.Warn("cannot follow the master that the name server names", "error", err)
	}
}
