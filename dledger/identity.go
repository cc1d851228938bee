package dledger

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"dlnode/internal/disk"
)

const formatLine = "dlnode raft log, format 1\n"

// founders are the members' ids, in the order that entry 1 lists them.
func (g *Group) founders() []string { return slices.Sorted(maps.Keys(g.opts.Peers)) }

// identity tells this group from others. Each member writes entry 1 itself, so
// it includes the founders: their logs would differ if their lists did.
func (g *Group) identity() string {
	return fmt.Sprintf("%s(%s)", g.opts.Group, strings.Join(g.founders(), ","))
}

// claimStore checks the version file, and writes it if it is missing. It lies
// among the segments because that keeps the Java broker, which would cut this
// log, from starting on it.
func (g *Group) claimStore() error {
	want := fmt.Sprintf("%sgroup %s\nsegment size %d\n", formatLine, g.identity(), g.log.SegmentSize())
	var missing []string
	found := false
	for i, dir := range append(g.log.Dirs(), g.log.ReadOnlyDirs()...) {
		path := filepath.Join(dir, "version")
		data, err := disk.ReadFile(path)
		switch text := string(data); {
		case errors.Is(err, fs.ErrNotExist):
			if i < len(g.log.Dirs()) {
				missing = append(missing, path)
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
		return fmt.Errorf("%s is missing: this log was not written by dlnode", missing[0])
	}
	if g.opts.ReadOnly {
		return nil
	}
	for _, path := range missing {
		if err := disk.MkdirAll(filepath.Dir(path)); err != nil {
			return err
		}
		if err := disk.WriteFile(path, []byte(want)); err != nil {
			return err
		}
	}
	return disk.MkdirAll(g.opts.Dir)
}

// writeFirstEntry begins an empty log as every member's begins.
func (g *Group) writeFirstEntry() error {
	var config raft.Configuration
	for _, id := range g.founders() {
		config.Servers = append(config.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	store := logStore{g: g}
	return store.StoreLog(&raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(config)})
}
