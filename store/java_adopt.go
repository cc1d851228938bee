package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/ha"
	"dlnode/internal/storage/javameta"
)

// A classic store can pass between dlnode and the Java broker. The Java broker
// makes its checkpoint file at every start, and needs none, so dlnode removes
// that file as it takes over: if it is there, Java had the store last.
const (
	javaCheckpoint = "checkpoint"
	// takenFile says that any javaCheckpoint is newer than the rest of state/. The first release left that file alone.
	takenFile = "state/taken"
	// adoptionFile holds an adoption, as sealed JSON, until it has been carried out.
	adoptionFile = "state/adopting"
)

// adoption is all that is needed of the Java broker's files, which the take-over replaces.
type adoption struct {
	Whole  int64                     `json:"whole"`  // where the log ends
	Tables map[string]javameta.Table `json:"tables"` // by file
	Queues []adoptedQueue            `json:"queues"`
	// Lagging marks the files that may be older than the log, as a Java slave's are under a dlnode master.
	Lagging map[string]bool `json:"lagging,omitempty"`
	// Complete says that a queue which is not listed has been deleted.
	Complete bool `json:"complete"`
}

type adoptedQueue struct {
	Queue   cq.ID `json:"queue"`
	First   int64 `json:"first"` // its offset at the log's start
	Deleted bool  `json:"deleted,omitempty"`
}

func (s *Store) path(name string) string { return filepath.Join(s.opts.Dir, name) }

func exists(path string) bool {
	return !errors.Is(disk.With(path, disk.ReadOnly, func(disk.File) error { return nil }), fs.ErrNotExist)
}

func (s *Store) writeState(name string, content []byte) error {
	if err := disk.MkdirAll(filepath.Dir(s.path(name))); err != nil {
		return err
	}
	return disk.WriteFile(s.path(name), content)
}

// readSealed returns nil if there is no such file.
func (s *Store) readSealed(name string) ([]byte, error) {
	sealed, err := disk.ReadFile(s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	data, ok := disk.Unseal(sealed)
	if err == nil && !ok {
		err = fmt.Errorf("%s: bad checksum: %w", s.path(name), ErrCorrupt)
	}
	return data, err
}

// javaWasLast reports whether the Java broker has had the store since dlnode did, if that ever did.
func (s *Store) javaWasLast() (bool, error) {
	taken, ran := exists(s.path(takenFile)), exists(s.path(javaCheckpoint))
	switch applied := s.fsm.Applied(); {
	case taken:
		return ran, nil
	case applied == 0:
		return ran || slices.ContainsFunc(javameta.Files, func(f *javameta.File) bool {
			data, err := disk.ReadFile(s.path("config/" + f.Name))
			return err == nil && !javameta.IsOwn(data)
		}), nil
	case !ran:
		return false, nil
	}
	// It was if it has synced a record that dlnode has not seen.
	synced, err := readLongs(s.path(javaCheckpoint), 1)
	if err != nil {
		return false, err
	}
	wrote := false
	_, _, err = ha.Survey(s.log, s.log.Start(), func(r record.Record) error {
		wrote = wrote || r.Pos() >= s.fsm.Applied() && r.StoreTime() <= synced[0]
		return nil
	})
	return wrote, err
}

// markTaken leaves javaCheckpoint for the Java broker to make.
func (s *Store) markTaken() error {
	if err := disk.Remove(s.path(javaCheckpoint)); err != nil || exists(s.path(takenFile)) {
		return err
	}
	return s.writeState(takenFile, nil)
}

// beginAdoption prepares a store that the Java broker had last, so that all of
// its log is applied. It returns nil for any other. A crash may interrupt it anywhere.
func (s *Store) beginAdoption() (a *adoption, err error) {
	data, err := s.readSealed(adoptionFile)
	if err != nil {
		return nil, err
	}
	if data != nil && !exists(s.path(javaCheckpoint)) {
		err = json.Unmarshal(data, &a)
	} else if a, err = s.planAdoption(data != nil); a == nil {
		return nil, err
	}
	if err == nil {
		err = s.markTaken()
	}
	if err == nil { // the Java broker may have been a master
		err = disk.Remove(s.path("state/replica"))
	}
	if err == nil { // they may be of records that the Java broker has cut
		err = disk.Prune(s.path("state/sums"), func(disk.Entry) bool { return false })
	}
	if err != nil {
		return nil, err
	}
	next := map[cq.ID]int64{}
	for _, q := range a.Queues {
		if q.First > 0 {
			next[q.Queue] = q.First
		}
	}
	return a, s.fsm.Restart(s.log.Start(), next)
}

func (s *Store) planAdoption(begun bool) (*adoption, error) {
	if last, err := s.javaWasLast(); err != nil || !last && !begun {
		return nil, err
	}
	s.opts.Logger.Info("taking over from the Java broker, which reads all of the log twice")
	a, err := s.surveyJava()
	if err != nil {
		return nil, fmt.Errorf("cannot take over the Java broker's store %s, which is unchanged: %w", s.opts.Dir, err)
	}
	// A killed broker leaves the newest of its log in the page cache.
	for _, dir := range slices.Concat(s.log.Dirs(), s.log.ReadOnlyDirs()) {
		segments, err := disk.List(dir)
		for _, e := range segments {
			if _, ok := disk.ParsePosName(e.Name); ok && err == nil {
				err = disk.With(filepath.Join(dir, e.Name), disk.ReadOnly, disk.File.Sync)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	data, err := json.Marshal(a)
	if err != nil {
		return nil, err
	}
	return a, s.writeState(adoptionFile, disk.Seal(data))
}

// recovered is called once the log has been applied. a may be nil. fromBase says that no checkpoint was loaded.
func (s *Store) recovered(a *adoption, fromBase bool) (err error) {
	s.java.mu.Lock()
	defer s.java.mu.Unlock()
	if a != nil {
		err = s.finishAdoption(a)
	} else if fromBase && exists(s.path(overlayFile)) {
		s.recallOverlay()
	}
	s.java.ready, s.java.exported = err == nil, map[string]uint32{}
	return err
}

// adoptedChanges returns what one of the Java broker's files makes of its table.
func (s *Store) adoptedChanges(a *adoption, f *javameta.File) []fsm.Change {
	table, ok := a.Tables[f.Name]
	if !ok {
		return nil
	}
	if a.Lagging[f.Name] {
		f.Supplement(table, s.fsm.MetaTable(f.Table))
	}
	return s.changesTo(f, table)
}

func (s *Store) finishAdoption(a *adoption) error {
	listed, topics := map[cq.ID]bool{}, a.Tables[javameta.Topics.Name]
	for _, q := range a.Queues {
		listed[q.Queue] = !q.Deleted
		// A Java slave may have the messages of a topic that it has yet to hear of.
		if logged, ok := s.fsm.Meta(javameta.Topics.Table, q.Queue.Topic); ok && !q.Deleted && topics != nil && topics[q.Queue.Topic] == "" {
			topics[q.Queue.Topic] = logged
		}
	}
	var drops []fsm.Drop
	for _, id := range s.fsm.Queues() {
		if _, end := s.fsm.Offsets(id); a.Complete && !listed[id] && end > 0 && !javameta.Internal(id.Topic) {
			s.opts.Logger.Info("the Java broker has deleted a queue", "queue", id.String())
			drops = append(drops, fsm.Drop{Queue: id, IfEnd: end})
		}
	}
	var changes []fsm.Change
	for _, f := range javameta.Files {
		changes = append(changes, s.adoptedChanges(a, f)...)
	}
	if _, end := s.fsm.Offsets(javaTimers); end > 0 { // the survey has found none that waits
		changes = append(changes, settledJavaTimers(end))
	}
	if err := s.overlay(changes, drops); err != nil {
		return err
	}
	if err := s.fsm.Checkpoint(); err != nil {
		return err
	}
	s.opts.Logger.Info("took over from the Java broker", "topics", s.MetaCount(javameta.Topics.Table),
		"groups", s.MetaCount(javameta.Groups.Table), "offsets", s.MetaCount(javameta.Offsets.Table))
	return disk.Remove(s.path(adoptionFile))
}
