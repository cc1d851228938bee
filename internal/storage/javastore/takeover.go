package javastore

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/disk"
	"dlnode/internal/storage/javameta"
)

// A Plan is all that is needed of the Java broker's files, which a take-over replaces. Its JSON is stored.
type Plan struct {
	End    int64                     `json:"whole"`  // of the log's whole records
	Tables map[string]javameta.Table `json:"tables"` // by file
	Queues []PlannedQueue            `json:"queues"`
	// Lagging names the files that may be older than the log, as a Java slave's are under a dlnode master.
	Lagging map[string]bool `json:"lagging,omitempty"`
	// Complete says that a queue which is not listed has been deleted.
	Complete bool `json:"complete"`
}

// A PlannedQueue is a queue that the Java broker has or had.
type PlannedQueue struct {
	Queue   cq.ID `json:"queue"`
	First   int64 `json:"first"` // its offset at the log's start
	Deleted bool  `json:"deleted,omitempty"`
}

// Changes returns what one of the Java broker's files changes in a node's table.
func (p *Plan) Changes(state State, f *javameta.File) []fsm.Change {
	table, ok := p.Tables[f.Name]
	if !ok {
		return nil
	}
	if p.Lagging[f.Name] {
		f.Supplement(table, state.MetaTable(f.Table))
	}
	return Changes(state, f, table)
}

// WasLast reports whether the Java broker was the last to run on the store in dir.
// applied is the position of dlnode's checkpoint there, or 0.
func WasLast(fsys disk.FS, dir string, applied int64) bool {
	r := root(dir)
	neverOurs := applied == 0 && !r.has(fsys, takenFile)
	return r.has(fsys, checkpointFile) || neverOurs && slices.ContainsFunc(javameta.Files, func(f *javameta.File) bool {
		data, err := fsys.ReadFile(r.path("config/" + f.Name))
		return err == nil && !javameta.IsOwn(data)
	})
}

// beginTakeOver prepares a store that the Java broker had last, so that all of
// its log is applied. It returns nil for any other store.
func beginTakeOver(o *Options) (plan *Plan, err error) {
	dir := root(o.Dir)
	saved, err := o.FS.ReadSealed(dir.path(planFile))
	switch {
	case err != nil:
	case saved != nil && !dir.has(o.FS, checkpointFile): // the Java broker has not run since it was saved
		err = json.Unmarshal(saved, &plan)
	case WasLast(o.FS, o.Dir, o.State.Applied()):
		plan, err = planTakeOver(o)
	default:
		return nil, nil
	}
	if err == nil {
		err = dir.markTaken(o.FS)
	}
	if err == nil { // the Java broker may have been a master
		err = o.FS.Remove(dir.path("state/replica"))
	}
	if err == nil { // they may be of records that the Java broker has cut
		err = o.FS.Prune(dir.path("state/sums"), func(disk.Entry) bool { return false })
	}
	if err != nil {
		return nil, err
	}
	next := map[cq.ID]int64{}
	for _, q := range plan.Queues {
		if q.First > 0 {
			next[q.Queue] = q.First
		}
	}
	return plan, o.State.Restart(o.Log.Start(), next)
}

// planTakeOver surveys the store, and makes its log and the plan durable.
func planTakeOver(o *Options) (*Plan, error) {
	o.Logger.Info("taking over from the Java broker, which reads all of the log twice")
	plan, err := surveyForTakeOver(o)
	if err != nil {
		return nil, fmt.Errorf("cannot take over the Java broker's store %s, which is unchanged: %w", o.Dir, err)
	}
	// A killed broker leaves the newest of its log in the page cache.
	for _, dir := range slices.Concat(o.Log.Dirs(), o.Log.ReadOnlyDirs()) {
		segments, err := o.FS.List(dir)
		for _, e := range segments {
			if _, ok := disk.ParsePosName(e.Name); ok && err == nil {
				err = o.FS.With(filepath.Join(dir, e.Name), disk.ReadOnly, disk.File.Sync)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	data, err := json.Marshal(plan)
	if err != nil {
		return nil, err
	}
	return plan, o.FS.WriteFileAll(root(o.Dir).path(planFile), disk.Seal(data))
}

// finishTakeOver makes the plan's tables the overlay, once the log has been applied.
func finishTakeOver(plan *Plan, o overlay) error {
	state := o.state
	listed, topics := map[cq.ID]bool{}, plan.Tables[javameta.Topics.Name]
	for _, q := range plan.Queues {
		listed[q.Queue] = !q.Deleted
		// A Java slave may have the messages of a topic that it has yet to hear of.
		if logged, ok := state.Meta(javameta.Topics.Table, q.Queue.Topic); ok && !q.Deleted && topics != nil && topics[q.Queue.Topic] == "" {
			topics[q.Queue.Topic] = logged
		}
	}
	var drops []fsm.Drop
	for _, id := range state.Queues() {
		if _, end := state.Offsets(id); plan.Complete && !listed[id] && end > 0 && !javameta.Internal(id.Topic) {
			o.logger.Info("the Java broker has deleted a queue", "queue", id.String())
			drops = append(drops, fsm.Drop{Queue: id, IfEnd: end})
		}
	}
	var changes []fsm.Change
	for _, f := range javameta.Files {
		changes = append(changes, plan.Changes(state, f)...)
	}
	if _, end := state.Offsets(Timers); end > 0 { // the survey has found none that waits
		changes = append(changes, timersSettled(end))
	}
	if err := o.add(changes, drops); err != nil {
		return err
	}
	if err := state.Checkpoint(); err != nil {
		return err
	}
	o.logger.Info("took over from the Java broker", "topics", state.MetaCount(javameta.Topics.Table),
		"groups", state.MetaCount(javameta.Groups.Table), "offsets", state.MetaCount(javameta.Offsets.Table))
	return o.fsys.Remove(o.dir.path(planFile))
}
