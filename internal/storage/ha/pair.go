package ha

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"reflect"
	"slices"

	"dlnode/internal/base/disk"
)

const (
	// pairFile holds a pairState, as sealed JSON.
	pairFile = "pair"
	// foreignFile exists once the log may hold records that the Java broker wrote.
	foreignFile = "foreign"
	// maxResumptions is how many of them a master remembers.
	maxResumptions = 8
)

// pairState is what a node must remember of the other through a power cut.
type pairState struct {
	// Lineage tells this log from one that began apart from it, as a wiped master's does.
	Lineage string `json:"lineage,omitempty"`
	// Slaves is how many may hold bytes that this log has not synced. Promised
	// says that a send may have been answered on the strength of their copy.
	Slaves   int  `json:"slaves,omitempty"`
	Promised bool `json:"promised,omitempty"`
	// Names are those slaves': another cannot vouch for what one of them has.
	Names []string `json:"names,omitempty"`
	// Owed is where a slave's log ends that this master has begun to take.
	Owed int64 `json:"owed,omitempty"`
	// Resumptions are where this master went on writing without having heard
	// from a slave that may have had more, none of it promised.
	Resumptions []int64 `json:"resumptions,omitempty"`
	// Reset is where an operator cut the log. What a slave has past it is unwanted.
	Reset *int64 `json:"reset,omitempty"`
}

func (n *Node) loadPair() error {
	_, err := disk.ReadFile(n.statePath(foreignFile))
	if n.foreign.Store(err == nil); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	sealed, err := disk.ReadFile(n.statePath(pairFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if data, ok := disk.Unseal(sealed); !ok || json.Unmarshal(data, &n.pair) != nil {
		n.opts.Logger.Warn("a file is damaged, so this node assumes that a slave may be ahead of it", "file", n.statePath(pairFile))
		n.pair = pairState{Slaves: 1, Promised: !n.opts.SyncFlush}
	}
	return nil
}

func (n *Node) pairState() pairState {
	n.pairMu.Lock()
	defer n.pairMu.Unlock()
	return n.pair
}

// note changes the pairState durably, or not at all.
func (n *Node) note(change func(*pairState)) error {
	n.pairMu.Lock()
	defer n.pairMu.Unlock()
	next := n.pair
	next.Resumptions = slices.Clone(next.Resumptions)
	if change(&next); reflect.DeepEqual(next, n.pair) {
		return nil
	}
	data, err := json.Marshal(next)
	if err == nil {
		err = n.writeState(pairFile, disk.Seal(data))
	}
	if err == nil {
		n.pair = next
	}
	return err
}

// lineage is a master's, made on first use. It is empty while that cannot be saved.
func (n *Node) lineage() string {
	_ = n.note(func(p *pairState) {
		if p.Lineage == "" {
			p.Lineage = rand.Text()
		}
	})
	return n.pairState().Lineage
}

// unrelated reports whether a peer's log is known to have begun apart from this one.
func (n *Node) unrelated(lineage string) bool {
	own := n.pairState().Lineage
	return own != "" && lineage != "" && own != lineage
}

// Foreign reports whether the log may hold records that the Java broker wrote. Their
// properties may hold any bytes, and a queue of theirs may start again at offset zero.
func (n *Node) Foreign() bool { return n.foreign.Load() }

func (n *Node) markForeign() error {
	if n.Foreign() {
		return nil
	}
	err := n.writeState(foreignFile, nil)
	n.foreign.Store(err == nil)
	return err
}
