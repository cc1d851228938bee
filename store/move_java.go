package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"dlnode/cq"
	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/storage/javameta"
	"dlnode/internal/storage/move"
)

// revivePrefix begins the topic on which RocketMQ 5 notes what POP consumers have taken.
const revivePrefix = "rmq_sys_REVIVE_LOG_"

// surveyJavas is the first pass over a store that the Java broker had last. What
// would stop a take-over is a loss here, which the operator may accept.
func (src *origin) surveyJavas(visit func(record.Record) error) error {
	v, p := &src.seen, &src.plan
	v.lose = func(what error) { p.Losses.Add("%v", what) }
	v.remark, v.stateless = p.Notes.Add, !exists(src.path("state"))
	for _, step := range []func() error{v.readCheckpoints, v.checkFeatures, v.readConfig, src.noteSettings} {
		if err := step(); err != nil {
			return err
		}
	}
	for _, topic := range v.batched {
		src.leftOut[topic] = true
	}
	end, err := src.walkJavaLog(visit)
	if err != nil {
		return err
	}
	src.end, v.plan.Whole, p.Source = end.pos, end.pos, move.JavaClassic
	if v.replicated = end.divided >= 0; v.replicated {
		if p.Source, p.LastTerm, p.LastIndex = move.JavaDLedger, &end.term, &end.index; end.divided > src.log.Start() {
			p.Source = move.JavaMixed
		}
	}
	// Also if no entry was found: the first may be damaged, or they may all be elsewhere.
	if err := src.checkCommitted(end.index); err != nil {
		return err
	}
	damage := v.checkTail(end.pos, end.found)
	if damage == nil && end.pos == src.log.Start() && end.found != nil {
		damage = fmt.Errorf("not even its first record can be read: %w", end.found)
	}
	if damage != nil {
		p.Losses.Add("the log is left out from pos %d on; another replica may have it: %v", end.pos, damage)
	} else if end.found != nil {
		p.Notes.Add("the log's tail from pos %d on is left out, as the Java broker would cut it: %v", end.pos, end.found)
	}
	if !v.clean {
		p.Notes.Add("the Java broker was killed, so consumer offsets are as old as its last save, and some messages may come again")
	}
	if !exists(src.path(queuesInRocksDB)) {
		if err := v.readQueues(); err != nil {
			return err
		}
	}
	src.takeQueues()
	src.takeTables()
	return nil
}

// admit reports whether a queued record's topic is carried over, and names what is not.
func (src *origin) admit(r record.Record, topic string) bool {
	if src.leftOut[topic] {
		return false
	}
	lacking := checkJavaRecord(r)
	switch misnamed := record.CheckTopic(topic); {
	case misnamed != nil:
		src.plan.Losses.Add("the messages of topic %.300q are left out: %v", topic, misnamed)
	case strings.HasPrefix(topic, revivePrefix):
		if src.java {
			src.plan.Losses.Add("consumers have used POP, which dlnode lacks: what they have taken and not acknowledged does not come again")
		}
	case lacking == nil:
		return true
	case r.SysFlag()&innerBatchFlag == 0 && !strings.HasPrefix(topic, lightPrefix):
		if src.java {
			src.plan.Losses.Add("%v: they stay in that topic alone", lacking)
		}
		return true
	default:
		src.plan.Losses.Add("%v: its messages are left out", lacking)
	}
	src.leftOut[strings.Clone(topic)] = true
	return false
}

var committedIndex = regexp.MustCompile(`(?m)^committedIndex=(\d+)`)

// checkCommitted compares a DLedger log with the commit index that its member saved. That
// lags by seconds, so the entries after it may have been acknowledged, and are kept.
func (src *origin) checkCommitted(last int64) error {
	entries, err := disk.List(src.opts.Dir)
	for _, e := range entries {
		path := src.path(filepath.Join(e.Name, "checkpoint"))
		if !e.IsDir || !strings.HasPrefix(e.Name, raftDirPrefix) || !exists(path) {
			continue
		}
		saved, err := disk.ReadFile(path)
		if err != nil {
			return err
		}
		committed := int64(-1)
		if match := committedIndex.FindSubmatch(saved); match != nil {
			committed, _ = strconv.ParseInt(string(match[1]), 10, 64)
		}
		if committed > last && last < 0 {
			src.plan.Losses.Add("entry %d was committed, but no DLedger entry was found: if they are elsewhere, give --from-log", committed)
		} else if committed > last {
			src.plan.Losses.Add("entry %d was committed, but this member's log ends at entry %d: another member may have the rest", committed, last)
		} else if committed < last {
			src.plan.Notes.Add("the last %d entries are kept, though this member had not saved that they were committed", last-committed)
		}
	}
	return err
}

// takeQueues adds what the queues' files say to what the log did.
func (src *origin) takeQueues() {
	var deleted []string
	for _, adopted := range src.seen.plan.Queues {
		switch q := src.seen.queues[adopted.Queue]; {
		case q == nil:
			src.seen.queues[adopted.Queue] = &surveyedQueue{first: adopted.First, next: adopted.First}
		case adopted.Deleted && !javameta.Internal(adopted.Queue.Topic):
			if q.next > 0 {
				deleted = append(deleted, adopted.Queue.String())
			}
			q.next, q.since = 0, src.end
		}
	}
	src.plan.Notes.AddNames("these queues have no files under consumequeue, so they count as deleted, and their messages are left out", deleted)
}

// takeTables lays the Java broker's files over the metadata, but for the delays' progress, which needs their queues.
func (src *origin) takeTables() {
	a := &src.seen.plan
	var ahead []string
	for key, value := range a.Tables[javameta.Offsets.Name] {
		topic, queue, offset := javameta.ParseOffset(key, value)
		q := src.seen.queues[cq.ID{Topic: topic, Queue: queue}]
		if q == nil {
			q = new(surveyedQueue)
		}
		// New messages would be skipped. If the queue was made again, the offset is from before.
		if to := q.next; offset > to {
			if q.since > 0 {
				to = 0
			}
			a.Tables[javameta.Offsets.Name][key], ahead = javameta.Offset(to), append(ahead, key)
		}
	}
	src.plan.Notes.AddNames("these consumer offsets are past their queue's end, as after a deletion or on a replica that lags, and are moved back", ahead)
	for _, f := range []*javameta.File{javameta.Topics, javameta.Groups, javameta.Offsets} {
		src.fsm.Overlay(src.adoptedChanges(a, f)...)
		if _, ok := a.Tables[f.Name]; !ok && src.fsm.MetaCount(f.Table) == 0 && f != javameta.Groups {
			src.plan.Notes.Add("there is no config/%s, so the new store has no %s", f.Name, f.Table)
		}
	}
}

// noteSettings names what the Java broker's files say and dlnode has no use for.
func (src *origin) noteSettings() error {
	type entry struct {
		Attributes map[string]json.RawMessage
		Policy     struct{ CustomizedRetryPolicy, ExponentialRetryPolicy any } `json:"groupRetryPolicy"`
	}
	var found struct {
		Topics  map[string]entry `json:"topicConfigTable"`
		Groups  map[string]entry `json:"subscriptionGroupTable"`
		Filters map[string]any   `json:"filterDataByTopic"`
		Tiered  map[string]any   `json:"topicMetadataTable"`
	}
	for _, name := range []string{javameta.Topics.Name, javameta.Groups.Name, "consumerFilter.json", "tieredStoreMetadata.json"} {
		err := src.seen.readDocument(name, func(data []byte) error { return javameta.Decode(data, &found) })
		if err != nil && !errors.Is(err, javameta.ErrCutShort) {
			return err
		}
	}
	var topics, groups, filtered, tiered []string
	for name, t := range found.Topics {
		if delete(t.Attributes, "message.type"); len(t.Attributes) > 0 {
			topics = append(topics, name)
		}
	}
	for name, g := range found.Groups {
		if len(g.Attributes) > 0 || g.Policy.CustomizedRetryPolicy != nil || g.Policy.ExponentialRetryPolicy != nil {
			groups = append(groups, name)
		}
	}
	for name := range found.Filters {
		filtered = append(filtered, name)
	}
	for name := range found.Tiered {
		tiered = append(tiered, name)
	}
	p := &src.plan
	p.Notes.AddNames("attributes other than message.type are left out for the topics", topics)
	p.Notes.AddNames("the retry policy and attributes are left out for the groups", groups)
	p.Notes.AddNames("saved SQL filters are left out, and consumers send them again, for the topics", filtered)
	p.Losses.AddNames("messages that are only in the tiered store are left out for the topics", tiered)
	for _, name := range []string{"config/users", "config/acls"} {
		if exists(src.path(name)) {
			p.Notes.Add("users and rules in %s are left out: dlnode takes them from plain_acl.yml", name)
		}
	}
	return nil
}

// settleDelays logs how far each level has been delivered, in a new store that has all the messages.
func (c *copier) settleDelays() error {
	changes := c.to.changesTo(javameta.Delays, c.seen.plan.Tables[javameta.Delays.Name])
	if err := c.logMeta(changes); err != nil || !c.java && !c.mode.Foreign() {
		return err
	}
	progress, _, err := c.to.javaDeliveries(0)
	if err != nil {
		return fmt.Errorf("find the delayed messages that the Java broker delivered last: %w", err)
	}
	return c.logMeta(c.to.changesTo(javameta.Delays, progress))
}
