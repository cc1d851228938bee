package dledger

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"dlnode/internal/base/disk"
	"dlnode/transport"
)

const (
	formatLine = "dlnode raft log, format 1\n"
	// maxAcquaintances bounds what is kept of those who connect.
	maxAcquaintances = 256
	maxUID           = 32
)

// ErrRemoved stops a replica that is no longer a member: it was removed, or
// the group was recovered without it. Its store cannot be opened again.
var ErrRemoved = errors.New("this node is no longer a member of its group")

// departure is why a replica has left. The vote file keeps it.
type departure uint64

const (
	removed departure = iota + 1
	fenced
)

const howToRejoin = "to rejoin, empty its store, start it, and run dlnode member add"

func (d departure) Unwrap() error { return ErrRemoved }
func (d departure) Error() string {
	if d == fenced {
		return fmt.Sprintf("%v: the group was recovered without it, and its store may hold messages that the group has lost; %s", ErrRemoved, howToRejoin)
	}
	return fmt.Sprintf("%v: it was removed; %s", ErrRemoved, howToRejoin)
}

// identity says which group a replica belongs to, and judges the others by it.
//
// The founders are the members of entry 1. The uid is drawn by the first leader
// and binds once its configuration is committed. The epoch grows at a recovery.
// A replica with an empty log is blank: it takes all three from the first
// member that it meets, and founds a group only if every peer is blank too.
type identity struct {
	mu       sync.Mutex
	founders string // ids in order, joined by commas
	uid      string
	epoch    uint64
	blank    bool
	adopted  bool                          // while blank: the values are a member's
	met      map[string]transport.Identity // those who were accepted
	foreign  map[string]bool               // those of another group with this name
}

// groupName is the part of the identity that every release compares.
func (g *Group) groupName() string {
	g.who.mu.Lock()
	defer g.who.mu.Unlock()
	return fmt.Sprintf("%s(%s)", g.opts.Group, g.who.founders)
}

func splitGroupName(full string) (name, founders string) {
	i := max(strings.LastIndexByte(full, '('), 0)
	return full[:i], strings.Trim(full[i:], "()")
}

func (w *identity) own() (uid string, epoch uint64, blank bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.uid, w.epoch, w.blank
}

// learn takes the identity from a committed configuration.
func (w *identity) learn(c config) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.uid, w.epoch = cmp.Or(w.uid, c.uid), max(w.epoch, c.epoch)
}

func (w *identity) knows(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, known := w.met[id]
	return known
}

// sign completes a configuration that this replica makes as leader.
func (g *Group) sign(encoded []byte) []byte {
	uid, epoch, _ := g.who.own()
	return signConfig(encoded, cmp.Or(g.roster.Load().uid, uid, rand.Text()), epoch)
}

func (g *Group) introduce(to string) transport.Identity {
	uid, epoch, blank := g.who.own()
	seen := g.witness.recall(to)
	return transport.Identity{Group: g.groupName(), UID: uid, Epoch: epoch, Blank: blank, Life: seen.life, Held: seen.held}
}

// meet judges a handshake.
func (g *Group) meet(id string, peer transport.Identity) error {
	if err := g.compare(id, peer); err != nil {
		return err
	}
	if !g.held.Load() {
		g.weigh(id, trace{peer.Life, peer.Held})
	}
	return nil
}

func (g *Group) compare(id string, peer transport.Identity) error {
	w := &g.who
	w.mu.Lock()
	defer w.mu.Unlock()
	name, founders := splitGroupName(peer.Group)
	foreign := founders != w.founders || w.uid != "" && peer.UID != "" && w.uid != peer.UID
	delete(w.met, id)
	switch {
	case name != g.opts.Group:
		return fmt.Errorf("%q is of group %q, but %s is of group %q", id, name, g.opts.ID, g.opts.Group)
	case len(peer.UID) > maxUID || len(founders) > MaxMembers*65:
		return fmt.Errorf("%q names no valid group", id)
	case len(w.met)+len(w.foreign) >= maxAcquaintances && !g.roster.Load().has(id):
		return fmt.Errorf("%q is no member, and %d such nodes have connected already", id, maxAcquaintances)
	case peer.Blank:
	case w.blank && (!w.adopted || !foreign && peer.Epoch > w.epoch):
		w.founders, w.uid, w.epoch, w.adopted = founders, peer.UID, peer.Epoch, true
		maps.DeleteFunc(w.met, func(_ string, old transport.Identity) bool { return !old.Blank })
		g.guard.forget(func(id string) bool { return !w.met[id].Blank })
	case foreign:
		w.foreign[id] = true
		err := fmt.Errorf("the stores of %q and %s belong to different groups named %q: empty the one that is out of place", id, g.opts.ID, name)
		if majority(g.roster.Load().voters, func(id string) bool { return w.foreign[id] }) {
			g.fail(fmt.Errorf("the store belongs to another group than most of the members: %w", err))
		}
		return err
	case peer.Epoch > w.epoch:
		g.fail(fenced)
		return fenced
	case peer.Epoch < w.epoch:
		return fmt.Errorf("the group was recovered without %q: %s", id, howToRejoin)
	case w.blank:
		w.uid = cmp.Or(w.uid, peer.UID)
	}
	delete(w.foreign, id)
	w.met[id] = peer
	return nil
}

// version is the content of the version file.
func (g *Group) version() string {
	return fmt.Sprintf("%sgroup %s\nsegment size %d\n", formatLine, g.groupName(), g.log.SegmentSize())
}

// claimStore checks the version file, and writes it if it is missing. It lies
// among the segments because that keeps the Java broker, which would cut this
// log, from starting on it. The founders are the file's: the peers may have changed.
func (g *Group) claimStore() error {
	var missing []string
	found := false
	for i, dir := range append(g.log.Dirs(), g.log.ReadOnlyDirs()...) {
		path := filepath.Join(dir, "version")
		data, err := disk.ReadFile(path)
		text := string(data)
		if line, _, _ := strings.Cut(strings.TrimPrefix(text, formatLine), "\nsegment size "); err == nil && !found {
			_, g.who.founders = splitGroupName(line)
		}
		switch want := g.version(); {
		case errors.Is(err, fs.ErrNotExist):
			if i < len(g.log.Dirs()) {
				missing = append(missing, dir)
			}
			continue
		case err != nil:
			return err
		case !strings.HasPrefix(text, formatLine):
			return fmt.Errorf("%s says %.80q, but this release reads %q", path, text, formatLine)
		case text != want && !g.opts.ReadOnly:
			return fmt.Errorf("the store belongs to another group or configuration: %s says %.400q, but the settings make it %q",
				path, strings.TrimPrefix(text, formatLine), strings.TrimPrefix(want, formatLine))
		}
		found = true
	}
	if !found && g.log.End() > 0 {
		return fmt.Errorf("%s is missing: this log was not written by dlnode; if it is the Java broker's, run dlnode import", filepath.Join(missing[0], "version"))
	}
	if g.opts.ReadOnly {
		return nil
	}
	return errors.Join(g.writeVersion(missing), disk.MkdirAll(g.opts.Dir))
}

func (g *Group) writeVersion(dirs []string) error {
	for _, dir := range dirs {
		if err := disk.MkdirAll(dir); err != nil {
			return err
		}
		if err := disk.WriteFile(filepath.Join(dir, "version"), []byte(g.version())); err != nil {
			return err
		}
	}
	return nil
}

// listedIDs are the founders that the options would give.
func (g *Group) listedIDs() string {
	return strings.Join(slices.Sorted(maps.Keys(g.opts.Peers)), ",")
}

// writeFirstEntry begins an empty log as every founder's begins.
func (g *Group) writeFirstEntry(founders string) error {
	return g.writeConfig(1, raft.EncodeConfiguration(votersOf(founders)))
}

// votersOf is the configuration in which those ids vote, each with its id for an address.
func votersOf(ids string) (c raft.Configuration) {
	for _, id := range splitIDs(ids) {
		c.Servers = append(c.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	return c
}

// writeConfig appends a configuration durably, while Raft is stopped.
func (g *Group) writeConfig(term uint64, body []byte) error {
	last := g.ledger.last()
	h := header{index: last.index + 1, term: term, kind: raft.LogConfiguration, pos: place(g.log, last.end, headerSize+int64(len(body)))}
	encoded := appendEntry(nil, &h, body)
	if err := g.ledger.append(h, encoded); err != nil {
		return err
	}
	g.refreshRoster(nil)
	return g.log.Sync(g.log.End())
}
