package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"dlnode/cq"
	"dlnode/fsm"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
	"dlnode/internal/storage/javameta"
	"dlnode/internal/storage/move"
)

// origin is the store that a move reads. Its fsm never starts: it only holds the metadata.
type origin struct {
	*Store
	job    move.Job
	target Options
	plan   move.Plan
	java   bool // the Java broker had it last

	// The rest is what the first pass finds.
	seen       javaSurvey // for either kind, its queues
	waiting    *deferred.Survey
	javaTimers javaTimerSearch
	timersFrom int64 // the offset of the Java broker's timers below which none waits
	pastMarks  int64 // an offset of the store's own timers that no delivery names
	leftOut    map[string]bool
	largest    int64 // the room that a record needs
	end        int64
}

// openSource opens a stopped store of any kind, and keeps brokers from starting on it. It writes nothing.
func openSource(job move.Job, target Options) (*origin, error) {
	root := filepath.Clean(job.From)
	entries, err := disk.For(root).List(root)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(entries, func(e disk.Entry) bool { return e.Name == "lock" && e.IsDir }) {
		return nil, fmt.Errorf("%s is what a killed import, export or restore has left, and no store", root)
	}
	opts, entered, err := sourceOptions(root, job.FromLog)
	if err != nil {
		return nil, err
	}
	src := &origin{Store: newStore(opts.withDefaults()), job: job, target: target, java: entered, leftOut: map[string]bool{}}
	if err := src.open(); err != nil {
		_ = src.Close() // it would only repeat err
		return nil, err
	}
	return src, nil
}

// sourceOptions finds a source's log, and reports whether some of it is the Java broker's DLedger.
func sourceOptions(root string, moreDirs []string) (opts Options, entered bool, err error) {
	places, err := findLog(root)
	if err != nil {
		return opts, false, err
	}
	opts.Dir = root
	var members []string
	for _, p := range places {
		opts.LogDirs = append(opts.LogDirs, resolve(root, p.dir))
		if id, ok := strings.CutPrefix(filepath.Dir(p.log), raftDirPrefix); ok {
			members = append(members, id)
		}
	}
	if members = slices.Compact(members); len(members) > 1 {
		return opts, false, fmt.Errorf("%s has the logs of the members %q: want one", root, members)
	}
	for _, dir := range moreDirs {
		if size, _, err := survey(dir); err != nil || size < 0 {
			return opts, false, errors.Join(fmt.Errorf("%s holds no segments", dir), err)
		}
		if !slices.ContainsFunc(opts.LogDirs, func(known string) bool { return disk.SameDir(known, dir) }) {
			opts.LogDirs = append(opts.LogDirs, dir)
		}
	}
	own := exists(filepath.Join(root, versionCopy))
	for _, dir := range opts.LogDirs {
		size, marked, err := survey(dir)
		if err != nil {
			return opts, false, err
		}
		opts.SegmentSize, own = max(opts.SegmentSize, size), own || marked
	}
	if opts.SegmentSize <= 0 {
		return opts, false, fmt.Errorf("%s has no segments in commitlog or dledger-<id>/data: give a store's root (storePathRootDir), and --from-log if its log is elsewhere", root)
	}
	if own && len(members) > 0 {
		opts.ID, opts.Peers = members[0], []Peer{{ID: members[0]}}
	}
	return opts, !own && len(members) > 0, nil
}

func (src *origin) open() (err error) {
	switch lock, err := disk.Share(src.path("lock")); {
	case err == nil:
		src.parts = append(src.parts, lock)
	case errors.Is(err, disk.ErrLocked):
		return fmt.Errorf("store %s is in use: stop its broker first", src.opts.Dir)
	case !errors.Is(err, fs.ErrNotExist): // a broker makes it as it starts
		return err
	}
	if err := src.openFSM(); err != nil {
		return err
	}
	if err := src.openLog(true); err != nil {
		return err
	}
	switch {
	case src.java || len(src.opts.Peers) > 0: // its entries say whose it is
	case !exists(src.path("state")):
		src.java = true
	default:
		if src.java, err = src.javaWasLast(); err != nil {
			return err
		}
	}
	if src.java {
		return nil
	}
	if exists(src.path(adoptionFile)) || exists(src.path(overlayFile)) && src.fsm.Applied()%src.opts.SegmentSize == 0 {
		return fmt.Errorf("%s has metadata from the Java broker that it has yet to take in: start and stop dlnode on it first", src.opts.Dir)
	}
	src.repair.Attach(src.log, src.fsm, nil)
	if src.plan.Source = move.Classic; len(src.opts.Peers) > 0 {
		src.plan.Source = move.Raft
	}
	return adviseRepair(src.openMode(true))
}

func adviseRepair(err error) error {
	if errors.Is(err, ErrCorrupt) {
		return fmt.Errorf("%w: take another replica's store, or let this one be repaired first", err)
	}
	return err
}

// watch returns visit with the checks and reports that a long pass needs.
func (src *origin) watch(ctx context.Context, report func(done, total int64), end int64, visit func(record.Record) error) func(record.Record) error {
	start, due := src.log.Start(), int64(0)
	return func(r record.Record) error {
		if r.Pos() >= due {
			due = r.Pos() + 256<<10
			if report(r.Pos()-start, end-start); ctx.Err() != nil {
				return context.Cause(ctx)
			}
		}
		return visit(r)
	}
}

// walk visits every record of the log.
func (src *origin) walk(visit func(record.Record) error) error {
	if src.java {
		_, err := src.walkJavaLog(visit)
		return err
	}
	return adviseRepair(src.eachRecord(src.log.Start(), src.log.End(), visit))
}

// eachRecord visits the records from one frame to another.
func (s *Store) eachRecord(from, to int64, visit func(record.Record) error) error {
	return s.mode.Replay(from, to, func(_ int64, records []byte) error {
		for len(records) > 0 {
			r, rest, err := record.Parse(records)
			if err == nil {
				err = visit(r)
			}
			if records = rest; err != nil {
				return err
			}
		}
		return nil
	})
}

// survey is the first pass.
func (src *origin) survey(ctx context.Context) error {
	src.plan.Losses, src.plan.Notes = move.Remarks{}, move.Remarks{}
	src.seen = javaSurvey{s: src.Store, queues: map[cq.ID]*surveyedQueue{}}
	src.waiting = deferred.NewSurvey(src.seen.queues)
	settled, _ := src.fsm.Meta(javaTimersTable, javaTimersKey)
	src.timersFrom, _ = strconv.ParseInt(settled, 10, 64)
	read := src.surveyOwn
	if src.java {
		read = src.surveyJavas
	}
	if err := read(src.watch(ctx, src.job.Reading, src.log.End(), src.note)); err != nil {
		return err
	}
	src.fsm.Overlay(fsm.Change{Table: javaTimersTable, Key: javaTimersKey, Delete: true})
	src.count()
	src.noteChanges()
	return nil
}

func (src *origin) surveyOwn(visit func(record.Record) error) error {
	next, err := src.fsm.QueuesAt(src.log.Start())
	if err != nil {
		return adviseRepair(err)
	}
	for id, offset := range next {
		src.seen.queues[id] = &surveyedQueue{first: offset, next: offset}
	}
	src.end = src.log.End()
	if g, err := src.mode.group(); err == nil {
		term, index := g.LastEntry()
		src.plan.LastTerm, src.plan.LastIndex = new(int64(term)), new(int64(index))
	}
	return src.walk(visit)
}

// note takes a record of the first pass.
func (src *origin) note(r record.Record) error {
	name, _ := r.Tail()
	topic := record.Text(name)
	if topic == metaTopic && !r.Indexed() {
		return src.noteMeta(r)
	}
	if r.Pos() >= src.fsm.Applied() { // the copy may be left out, with its topic
		src.fsm.Overlay(src.machines.Delays.Apply(r, fsm.View{})...)
	}
	if r.Queued() && !src.admit(r, topic) {
		return nil
	}
	if err := src.seen.track(r); err != nil {
		return err
	}
	size := int64(len(r))
	if waitsOn(topic) {
		if size += settleRoom; r.Queued() && r.QueueOffset() == 0 {
			src.waiting.Drop(cq.ID{Topic: topic, Queue: r.QueueID()})
		}
	}
	src.largest = max(src.largest, size)
	if m := deferred.MarkOf(r); m.Kind == deferred.Delivery {
		src.pastMarks = max(src.pastMarks, m.Offset+1)
	}
	if src.waiting.Apply(r); topic != javaTimerTopic || r.QueueOffset() >= src.timersFrom {
		src.javaTimers.visit(r)
	}
	return nil
}

// waitsOn reports whether a topic holds messages that wait, or their outcomes.
func waitsOn(topic string) bool {
	return topic == javaTimerTopic || topic != deferred.DiscardTopic && ownTopic(topic)
}

func (src *origin) noteMeta(r record.Record) error {
	changes, drops, err := fsm.ParseChanges(r.Body())
	for _, d := range drops {
		if q := src.seen.queues[d.Queue]; q != nil && (d.IfEnd == 0 || d.IfEnd == q.next) {
			q.next, q.since = 0, r.Pos()
			src.waiting.Drop(d.Queue)
		}
	}
	if r.Pos() >= src.fsm.Applied() {
		src.fsm.Overlay(changes...)
	}
	return err
}

// carried yields the queues that are copied as they are.
func (src *origin) carried(yield func(cq.ID, *surveyedQueue) bool) {
	for id, q := range src.seen.queues {
		if !src.leftOut[id.Topic] && (!waitsOn(id.Topic) || id.Topic == ScheduleTopic) && q.next > 0 && !yield(id, q) {
			return
		}
	}
}

func (src *origin) count() {
	p, tables := &src.plan, src.fsm
	for id, q := range src.carried {
		if id.Topic != ScheduleTopic {
			p.Messages, p.Queues = p.Messages+q.next-q.low(), p.Queues+1
			continue
		}
		key := strconv.Itoa(int(id.Queue))
		logged, _ := src.fsm.Meta(javameta.Delays.Table, key)
		ours, _ := strconv.ParseInt(logged, 10, 64)
		javas, _ := strconv.ParseInt(src.seen.plan.Tables[javameta.Delays.Name][key], 10, 64)
		waiting := max(q.next-max(q.low(), ours, javas), 0)
		if waiting > 0 && id.Queue >= maxDelayLevels {
			p.Losses.Add("%d messages wait at delay level %d, and dlnode has %d at most: they are never delivered", waiting, int(id.Queue)+1, maxDelayLevels)
		} else if p.Delayed += waiting; waiting > 0 && int(id.Queue) >= len(src.target.DelayLevels) {
			p.Notes.Add("messages wait at delay level %d, but messageDelayLevel has %d: they get its last delay", id.Queue+1, len(src.target.DelayLevels))
		}
	}
	if p.LogBytes = src.end - src.log.Start(); src.seen.newest > 0 {
		p.Newest = time.UnixMilli(src.seen.newest).UTC()
	}
	p.Topics, p.Groups, p.Offsets = tables.MetaCount(javameta.Topics.Table), tables.MetaCount(javameta.Groups.Table), tables.MetaCount(javameta.Offsets.Table)
	p.Timers = src.waiting.Timers.Pending() + int64(len(src.javaTimers.waiting()))
	_, p.Transactions = src.waiting.Transactions.List(0, 0)
}

func (src *origin) noteChanges() {
	p := &src.plan
	p.Notes.Add("log positions change, so offset message ids from before find nothing; keys and unique ids still do")
	if p.LastIndex != nil {
		p.Notes.Add("only the member with the greatest last entry, by term and then index, is sure to have all that was acknowledged")
	}
	if !src.job.ForJava {
		return
	}
	if p.Timers > 0 {
		p.Notes.Add("%d timer messages wait: RocketMQ 5 and dlnode deliver them, RocketMQ 4 does not", p.Timers)
	}
	p.Notes.AddNames("the Java broker does not read the name server's settings (mqadmin updateKvConfig)", slices.Collect(maps.Keys(src.fsm.MetaTable("kv"))))
}
