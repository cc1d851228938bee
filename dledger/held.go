package dledger

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"dlnode/commitlog"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/wait"
)

// A replica whose recovery meets damage in what it had synced is held. It may
// have acknowledged what lies there, so it runs no Raft and tells nobody how long
// its log is: no vote and no floor rests on it. It only answers and sends Ask,
// until its owner has repaired the log and calls Resume.

// recoverLog is the part of recovery that damage can hold up.
func (g *Group) recoverLog() error {
	pos, _ := g.sm.Position()
	applied := g.applied.at(pos)
	_, base, err := g.base()
	if err == nil {
		spoilt, err := g.ledger.recover(base.at(g.log.Start()), applied)
		if err == nil && spoilt { // the mark had not been synced that far
			err = g.saveDoubt()
		}
		return err
	}
	if errors.Is(err, commitlog.ErrCorrupt) && pos <= g.log.Allocated() && pos >= g.log.Start() {
		g.ledger.reset(applied, applied)
		err = errors.Join(err, g.log.Hold(pos))
	}
	return err
}

// hold returns cause unless the replica can wait for a repair.
func (g *Group) hold(cause error) error {
	if !errors.Is(cause, commitlog.ErrCorrupt) || !g.log.Held() || g.opts.Damaged == nil || g.opts.ReadOnly {
		return cause
	}
	g.refreshRoster(nil)
	v, _ := g.votes.get()
	r := g.roster.Load()
	if len(g.knownIDs(r)) < 2 || v.left != 0 {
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
	g.lifeMu.Lock()
	defer g.lifeMu.Unlock()
	g.held.Store(false)
	g.transport.Disconnect() // what the peers remember of this replica comes with a handshake
	g.opts.Logger.Info("the log is whole again")
	return g.join()
}

// Terms returns the term that this replica last knew of, and that of its last entry.
func (g *Group) Terms() (current, last uint64) {
	v, known := g.votes.get()
	if last = g.ledger.last().term; !known {
		return 0, last
	}
	return v.term, last
}

// noteDamage passes on that a committed entry could not be read.
func (g *Group) noteDamage(pos int64) {
	if g.opts.Damaged != nil {
		g.opts.Damaged(pos)
	}
}

// unsendable is an entry that is not committed, and could not be read.
type unsendable struct {
	header
	since time.Time
}

// unsendableTime is long enough for a follower that has the entry to commit it, and for a cut to end.
const unsendableTime = time.Second

// noteUnsendable stops a leader that would otherwise keep its lead and never commit again.
func (g *Group) noteUnsendable(h header, cause error) {
	// Followers may be stuck at different entries, so one is watched for as long as it is in the way.
	switch u := g.unsendable.Load(); {
	case u == nil || h.index < u.index || u.index <= g.appliedIndex.Load() || g.ledger.upTo(u.index) != u.point():
		g.unsendable.Store(&unsendable{h, time.Now()})
	case u.header == h && time.Since(u.since) >= unsendableTime:
		g.fail(fmt.Errorf("the leader cannot send an entry that is not committed: %w", cause))
	}
}

const rereadPause = 50 * time.Millisecond

var errInterrupted = errors.New("raft has stopped")

// readCommitted is ledger.read for the applier. It waits for damage to be repaired.
func (g *Group) readCommitted(dst []byte, h header) ([]byte, error) {
	for {
		entry, err := g.ledger.read(dst, h)
		if !disk.IsDamage(err) || g.opts.Damaged == nil || len(g.roster.Load().servers) < 2 {
			return entry, err
		}
		g.noteDamage(h.pos)
		if r := g.raft.Load(); r != nil && r.State() == raft.Shutdown || !wait.Sleep(g.ctx, rereadPause) {
			return nil, errInterrupted
		}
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
		if differs(filepath.Join(dir, "version"), []byte(g.version())) {
			g.lifeMu.Lock() // a replica that has just ceased to be blank is writing it too
			mended, err = true, errors.Join(err, g.writeVersion([]string{dir}))
			g.lifeMu.Unlock()
		}
	}
	if mended {
		g.opts.Logger.Warn("wrote a damaged vote or version file anew")
	}
	return mended, err
}

func differs(path string, want []byte) bool {
	have, err := disk.ReadStored(path)
	return disk.IsDamage(err) || err == nil && !bytes.Equal(have, want)
}

func (v *voteFile) mend() (mended bool, err error) {
	if current, known := v.get(); !known || !differs(v.path, current.encode()) {
		return false, nil
	}
	v.writeMu.Lock()
	defer v.writeMu.Unlock()
	if !differs(v.path, v.vote.encode()) { // it was being changed
		return false, nil
	}
	if _, err := disk.ReadFile(v.path); !errors.Is(err, fs.ErrNotExist) {
		return true, errors.Join(v.file.Resize(disk.SectorSize), v.write(v.vote.encode()))
	}
	v.mu.Lock()
	v.vote.birth = 0 // of the file that is gone
	v.mu.Unlock()
	if err := errors.Join(disk.MkdirAll(filepath.Dir(v.path)), disk.WriteFile(v.path, v.vote.encode())); err != nil {
		return false, err
	}
	lost := v.file
	if err := v.open(); err != nil { // votes would go on into the file that is gone
		v.file = lost
		return false, errors.Join(err, disk.Remove(v.path))
	}
	return true, lost.Close()
}
