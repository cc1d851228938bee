package store

import (
	"dlnode/dledger"
)

// openGroup recovers the log as a member of a Raft group.
func (s *Store) openGroup(readOnly bool) (err error) {
	o := &s.opts
	peers := map[string]string{}
	for _, p := range o.Peers {
		peers[p.ID] = p.Addr
	}
	opts := dledger.Options{
		Dir:             s.raftDir(),
		Log:             s.log,
		ID:              o.ID,
		Peers:           peers,
		Join:            o.Join,
		FoundingWait:    o.FoundingWait,
		PreferredLeader: o.PreferredLeader,
		Group:           o.Group,
		Announce:        o.Advertise,
		AsyncFlush:      o.Flush == AsyncFlush,
		ElectionTimeout: o.ElectionTimeout,
		WriteTimeout:    o.SyncFlushTimeout,
		Full:            s.diskFull,
		StateMachine:    s.fsm,
		ReadOnly:        readOnly,
		TLS:             o.PeerTLS,
		Logger:          o.Logger,
	}
	opts.Damaged = func(pos int64) { s.suspect(pos, pos+1) }
	opts.NodeKeys = o.NodeKeys
	s.group, err = dledger.Open(opts)
	if s.mode = s.group; err == nil {
		s.group.Handle(repairSubject, func(_ string, request []byte) ([]byte, error) { return s.answerReplica(request) })
	}
	return err
}
