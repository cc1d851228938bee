package transport

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/wait"
	"dlnode/internal/base/wire"
)

func (t *Transport) accept() {
	for {
		socket, err := t.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // such as no descriptor left
			t.reject("", err)
			wait.Sleep(t.ctx, lastRetry)
			continue
		}
		if c, err := t.track(socket, false); err == nil {
			t.wg.Go(func() { t.serve(c) })
		}
	}
}

// reject logs bad input, at most once a second.
func (t *Transport) reject(remote string, err error) {
	if now := time.Now().Unix(); t.rejections.Swap(now) != now {
		t.opts.Logger.Warn("rejected on the peer port", "remote", remote, "error", err)
	}
}

func (t *Transport) serve(c *conn) {
	var from *peer
	_ = c.SetDeadline(time.Now().Add(t.shortCall()))
	for {
		k, payload, err := c.receive()
		_, bad := errors.AsType[badInput](err)
		if err != nil && !bad {
			break
		}
		frame, explained := c.begin(kindReply), false
		switch {
		case bad:
		case from == nil:
			from, frame, err = t.greet(c, k, payload)
			c.greeted, explained = err == nil, frame != nil
		default:
			frame, err = t.handle(from.id, k, payload, frame)
		}
		if err != nil && !explained {
			text := err.Error()
			frame = append(c.begin(kindError), text[:min(len(text), maxSmallFrame)]...)
		}
		sendErr := c.send(frame)
		if _, bad := errors.AsType[badInput](err); bad {
			t.reject(c.RemoteAddr().String(), err)
			break
		}
		if sendErr != nil {
			break
		}
		_ = c.SetDeadline(time.Time{})
	}
	t.drop(c)
	if from != nil {
		t.suspect(from)
	}
}

// handle appends the reply to one request to frame.
func (t *Transport) handle(from string, k kind, payload, frame []byte) ([]byte, error) {
	if k != kindAsk && t.opts.Absent != nil && t.opts.Absent() {
		return nil, errors.New("its log is damaged, and being repaired")
	}
	var serve func() (reply, error)
	r := wire.NewReader(payload)
	switch k {
	case kindAppend:
		req, err := decodeAppend(payload, from, t.replica)
		if err != nil {
			return nil, badInput{err}
		}
		serve = func() (reply, error) { return t.serveAppend(req) }
	case kindVote, kindPreVote:
		v := readBallot(r)
		serve = func() (reply, error) { return t.serveVote(from, k, v) }
	case kindInstall:
		term, index, indexTerm, snapshot := r.Uint(), r.Uint(), r.Uint(), r.Bytes()
		serve = func() (reply, error) { return t.serveInstall(from, term, index, indexTerm, snapshot) }
	case kindTimeoutNow:
		term := r.Uint()
		serve = func() (reply, error) { return reply{}, t.Campaign(term) }
	case kindAsk:
		return t.serveAsk(from, payload, frame)
	case kindProbe:
		if s := readStatus(r); r.Err() == nil {
			t.replica.Heard(from, s)
			return appendStatus(frame, t.status()), nil
		}
	default:
		return nil, badInput{fmt.Errorf("frame kind %d is no request", k)}
	}
	if err := r.Err(); err != nil {
		return nil, badInput{fmt.Errorf("request of kind %d: %w", k, err)}
	}
	answer, err := serve()
	return answer.appendTo(frame), err
}

const maxAppending = 8

var (
	errRaftBusy   = errors.New("raft is not taking requests")
	errDiskBehind = errors.New("its disk has not finished the earlier requests")
)

// dispatch hands a request to Raft's main loop and waits for its answer.
func (t *Transport) dispatch(command any) (any, error) {
	answer := make(chan raft.RPCResponse, 1)
	rpc := raft.RPC{Command: command, RespChan: answer}
	select {
	case t.rpcs <- rpc:
	default:
		select {
		case t.rpcs <- rpc:
		case <-time.After(t.opts.Timeout):
			return nil, errRaftBusy
		case <-t.ctx.Done():
			return nil, raft.ErrTransportShutdown
		}
	}
	a := <-answer
	return a.Response, a.Error
}

func (t *Transport) dispatchAppend(req *raft.AppendEntriesRequest) (reply, error) {
	answer, err := t.dispatch(req)
	if err != nil {
		return reply{}, err
	}
	resp := answer.(*raft.AppendEntriesResponse)
	if resp.Term == req.Term {
		t.watch.follow(string(req.ID), req.Term)
	}
	return reply{resp.Term, resp.LastLog, resp.Success, resp.NoRetryBackoff}, nil
}

// relayHeartbeats passes on those that serveAppend has answered already.
func (t *Transport) relayHeartbeats() {
	for {
		select {
		case <-t.ctx.Done():
			return
		case req := <-t.heartbeats:
			_, _ = t.dispatchAppend(req) // the next one is due in a moment
		}
	}
}

func (t *Transport) serveAppend(req *raft.AppendEntriesRequest) (reply, error) {
	if isHeartbeat(req) {
		// In the current term the answer is known, and need not wait for a busy main loop.
		s := t.replica.Status()
		if s.Term != req.Term || s.Leading {
			return t.dispatchAppend(req)
		}
		t.watch.hear()
		select {
		case t.heartbeats <- req:
		default:
		}
		return reply{term: s.Term, lastIndex: s.LastIndex, ok: true}, nil
	}
	// The leader repeats a request that times out, and each would wait for a hung disk, buffer and all.
	defer t.appending.Add(-1)
	if t.appending.Add(1) > maxAppending {
		return reply{}, errDiskBehind
	}
	verified, _ := lastEntry(req)
	catchingUp := req.LeaderCommitIndex > verified && len(req.Entries) > 0 && t.opts.StartSync != nil
	// Raft would commit up to its last entry, which may be a stale one.
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, verified)
	answer, err := t.storeEntries(req)
	if err == nil && answer.ok && catchingUp {
		t.opts.StartSync() // no commit can rest on this reply, so the next request need not wait for the disk
	} else if err == nil && answer.ok {
		// Also when Raft had the entries already, and stored nothing: they may be unsynced.
		err = t.replica.Sync(verified)
	}
	return answer, err
}

func (t *Transport) storeEntries(req *raft.AppendEntriesRequest) (reply, error) {
	t.inboundMu.Lock()
	defer t.inboundMu.Unlock()
	// What lies before the log's start is committed, so it matches; Raft would reject it.
	if first := t.replica.Status().FirstIndex; req.PrevLogEntry+1 < first {
		if skip := first - 1 - req.PrevLogEntry; skip < uint64(len(req.Entries)) {
			req.PrevLogEntry, req.PrevLogTerm, req.Entries = first-1, req.Entries[skip-1].Term, req.Entries[skip:]
		} else {
			req.PrevLogEntry, req.PrevLogTerm, req.Entries, req.LeaderCommitIndex = 0, 0, nil, 0
		}
	}
	if err := t.replica.Admit(req.Entries); err != nil {
		return reply{}, err
	}
	return t.dispatchAppend(req)
}

func (t *Transport) serveInstall(from string, term, index, indexTerm uint64, snapshot []byte) (reply, error) {
	t.inboundMu.Lock()
	defer t.inboundMu.Unlock()
	answer, err := t.dispatchAppend(&raft.AppendEntriesRequest{RPCHeader: rpcHeader(from), Term: term})
	if err != nil || !answer.ok {
		return answer, err
	}
	// A repeated or late snapshot would erase entries that have been acknowledged since.
	if index < t.replica.Status().FirstIndex || t.replica.Holds(index, indexTerm) {
		return answer, t.replica.Sync(index)
	}
	return answer, t.replica.Install(snapshot)
}

func (t *Transport) serveVote(from string, k kind, v ballot) (reply, error) {
	s, voters := t.replica.Status(), t.roster.Load().voters
	stranger := len(voters) > 0 && !slices.Contains(voters, from)
	if !t.replica.MayVote(v.lastIndex, v.lastTerm) || stranger && !s.behind(v.lastIndex, v.lastTerm) {
		return reply{term: s.Term}, nil
	}
	header := rpcHeader(from)
	if stranger {
		// It may have joined while this replica was away, and be the only one that
		// can win. Raft checks the id against its configuration, and votes for the address.
		header.ID = []byte(voters[0])
	}
	if k == kindPreVote {
		answer, err := t.dispatch(&raft.RequestPreVoteRequest{
			RPCHeader: header, Term: v.term, LastLogIndex: v.lastIndex, LastLogTerm: v.lastTerm,
		})
		if err != nil {
			return reply{}, err
		}
		resp := answer.(*raft.RequestPreVoteResponse)
		return reply{term: resp.Term, ok: resp.Granted}, nil
	}
	t.watch.ballotMu.Lock()
	defer t.watch.ballotMu.Unlock()
	answer, err := t.dispatch(&raft.RequestVoteRequest{
		RPCHeader: header, Term: v.term, LastLogIndex: v.lastIndex, LastLogTerm: v.lastTerm, LeadershipTransfer: v.urgent,
	})
	if err != nil {
		return reply{}, err
	}
	resp := answer.(*raft.RequestVoteResponse)
	if resp.Granted {
		t.watch.grantedTerm = v.term
	} else if resp.Term == v.term {
		t.watch.deniedTerm = v.term
	}
	return reply{term: resp.Term, ok: resp.Granted}, nil
}
