package commitlog

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"dlnode/internal/base/disk"
)

type segmentFile struct {
	path      string
	pos, size int64
}

// list returns the segments of all the directories, by position.
func (o Options) list() (files []segmentFile, err error) {
	for _, dir := range o.allDirs() {
		entries, err := o.FS.List(dir)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if pos, ok := disk.ParsePosName(e.Name); ok {
				files = append(files, segmentFile{filepath.Join(dir, e.Name), pos, e.Size})
			}
		}
	}
	slices.SortStableFunc(files, func(a, b segmentFile) int { return cmp.Compare(a.pos, b.pos) })
	return files, nil
}

func (o Options) allDirs() []string { return append(o.dirs(), o.ReadOnlyDirs...) }

// where names the log in an error.
func (o Options) where() string { return strings.Join(o.allDirs(), ",") }

// dirs returns the directories that get new segments.
func (o Options) dirs() []string { return append([]string{o.Dir}, o.MoreDirs...) }

// dirsFor orders the directories for the segment at pos: by turns, the crowded ones last.
func (o Options) dirsFor(pos int64) []string {
	dirs := o.dirs()
	turn := pos / o.SegmentSize % int64(len(dirs))
	var roomy, crowded []string
	for _, dir := range slices.Concat(dirs[turn:], dirs[:turn]) {
		if len(dirs) > 1 && o.Crowded != nil && o.Crowded(dir) {
			crowded = append(crowded, dir)
		} else {
			roomy = append(roomy, dir)
		}
	}
	return append(roomy, crowded...)
}
