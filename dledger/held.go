package dledger

import (
	"errors"
	"path/filepath"

	"dlnode/commitlog"
)

// A replica whose recovery meets damage in what it had synced is held. It may
// have acknowledged what lies there, so it runs no Raft and tells nobody how long
// its log is: no vote and no floor rests on it. It only answers and sends Ask,
// until its owner has repaired the log and calls Resume.

// recoverLog is the part of recovery that damage can hold up.
func (g *Group) recoverLog() error {
	pos, _ := g.opts.StateMachine.Position()
	applied := g.applier.applied.at(pos)
	_, base, err := g.applier.base()
	if err == nil {
		spoilt, err := g.entries.recover(base.at(g.log.Start()), applied)
		if err == nil && spoilt { // the mark had not been synced that far
			err = g.saveDoubt()
		}
		return err
	}
	if errors.Is(err, commitlog.ErrCorrupt) && pos <= g.log.Allocated() && pos >= g.log.Start() {
		g.entries.reset(applied, applied)
		err = errors.Join(err, g.log.Hold(pos))
	}
	return err
}

// hold returns cause unless the replica can wait for a repair.
func (g *Group) hold(cause error) error {
	if !errors.Is(cause, commitlog.ErrCorrupt) || !g.log.Held() || g.opts.Damaged == nil || g.opts.ReadOnly {
		return cause
	}
	g.members.refresh(nil)
	v, _ := g.votes.get()
	r := g.members.current.Load()
	if len(g.members.knownIDs(r)) < 2 || v.left != 0 {
		return cause
	}
	g.opts.Logger.Warn("the log is damaged: this member takes no part until another has supplied what it lacks", "error", cause)
	g.who.learn(config{uid: v.uid, epoch: v.epoch})
	g.who.learn(config{uid: r.applied.uid, epoch: r.epoch})
	g.guard.unsure = true
	g.held.Store(true)
	return nil
}

// resumption is a call of Resume.
type resumption struct {
	cut     bool
	outcome chan error
}

// standBy takes the place of join's loops while the replica is held.
func (g *Group) standBy() {
	for g.held.Load() {
		select {
		case r := <-g.resumptions:
			r.outcome <- g.resume(r.cut)
		case <-g.ctx.Done():
			g.shutDown()
			return
		}
	}
}

// Resume recovers a held log again, and joins the group if that succeeds. With
// cut it drops what is still damaged and all after it, and the replica then does
// not vote until it has caught up.
func (g *Group) Resume(cut bool) error {
	if !g.held.Load() {
		return nil
	}
	r := resumption{cut, make(chan error, 1)}
	select {
	case g.resumptions <- r:
		return <-r.outcome
	case <-g.ctx.Done():
		return g.Err()
	}
}

func (g *Group) resume(cut bool) (err error) {
	if cut {
		err = g.saveDoubt()
	}
	if err == nil {
		if cut {
			g.log.Abandon()
		}
		if err = g.recoverLog(); errors.Is(err, commitlog.ErrCorrupt) && g.log.Held() {
			return err
		}
	}
	if err == nil {
		err = g.takeStock()
	}
	if err != nil {
		g.fail(err)
		return err
	}
	g.raft.mu.Lock()
	defer g.raft.mu.Unlock()
	g.held.Store(false)
	g.transport.Disconnect() // what the peers remember of this replica comes with a handshake
	g.opts.Logger.Info("the log is whole again")
	return g.join()
}

// noteDamage passes on that a committed entry could not be read.
func (g *Group) noteDamage(pos int64) {
	if g.opts.Damaged != nil {
		g.opts.Damaged(pos)
	}
}

// MendFiles compares the vote and version files, as the disk itself has them, with
// what this replica knows, and writes them anew if they differ. It reports whether it had to.
func (g *Group) MendFiles() (mended bool, err error) {
	if _, _, blank := g.who.own(); blank || g.held.Load() || g.Err() != nil {
		return false, nil
	}
	mended, err = g.votes.mend()
	for _, dir := range g.log.Dirs() {
		if differs(filepath.Join(dir, "version"), []byte(g.who.version())) {
			g.raft.mu.Lock() // a replica that has just ceased to be blank is writing it too
			mended, err = true, errors.Join(err, g.who.writeVersion([]string{dir}))
			g.raft.mu.Unlock()
		}
	}
	if mended {
		g.opts.Logger.Warn("wrote a damaged vote or version file anew")
	}
	return mended, err
}
