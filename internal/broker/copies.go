package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"dlnode/internal/base/acl"
	"dlnode/internal/server/remoting"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

// These bound a search for copies: the records read in one topic, and the answer.
const (
	maxCopiesRead = 1024
	maxCopyBytes  = 4 << 20
	copyCost      = 512 // beside its properties
)

func init() {
	serve(map[int32]handler{
		remoting.FindCopies: leaderView(parseCopySearch, (*Broker).findCopies),
		remoting.GetReaders: leaderView(parseReaders, (*Broker).readers),
	})
}

// A view is what an answer depends on beside its request.
type view struct {
	viewer          // the sender
	leaderless bool // no confirmed leader answers
}

// leaderView is leaderRead for an answer that depends on who asks.
func leaderView[A any](parse func(*fields) A, answer func(*Broker, view, A) (any, error)) handler {
	run := func(j *job, leaderless bool) *remoting.Command {
		sender, err := j.c.viewerOf(&j.req)
		var body any
		if err == nil {
			body, err = answer(j.c.b, view{sender, leaderless}, parse(&fields{req: &j.req}))
		}
		if err != nil {
			return failure(err)
		}
		return &remoting.Command{Body: toJSON(body)}
	}
	return viaLane(parse, &jobKind{
		replyCost:  largeReplyCost,
		lead:       confirmed(func(j *job) *remoting.Command { return run(j, j.c.b.onSlave()) }),
		leaderless: func(j *job) *remoting.Command { return run(j, true) },
	})
}

// may refuses the rights that the sender lacks. Any admin may see any group's progress.
func (v view) may(right acl.Right) error {
	if v.holds(right) || right.Group && v.has(func(a *acl.Account) bool { return a.Admin() == nil }) {
		return nil
	}
	return denied(fmt.Errorf("the account has no %v permission on %.255q", right.Perm, right.Name))
}

type copySearch struct {
	topic, key string
	pos        int64 // if there is no key
}

func parseCopySearch(f *fields) copySearch {
	s := copySearch{key: f.req.Get("key")}
	if s.key == "" {
		s.pos = f.intIn("offset", 0, math.MaxInt64)
	}
	if f.req.Get("topic") != "" {
		s.topic = f.topic("topic")
	}
	return s
}

// copyFinder gathers one answer.
type copyFinder struct {
	b *Broker
	view
	copySearch
	found remoting.Copies
	bytes int
}

func (b *Broker) findCopies(v view, s copySearch) (any, error) {
	f := &copyFinder{b: b, view: v, copySearch: s}
	search := f.byKey
	if s.key == "" {
		search = f.byPos
	}
	err := search()
	f.found.MinPos, f.found.Leaderless = b.store.Status().MinPos, v.leaderless
	slices.SortFunc(f.found.Records, func(a, b remoting.Copy) int { return cmp.Compare(a.Pos, b.Pos) })
	return f.found, err
}

func (f *copyFinder) byPos() error {
	records, err := f.b.store.Lookup(f.pos)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	found, err := records.Messages()
	if err != nil {
		return err
	}
	if !f.visible(&found[0]) {
		return denied(errors.New("the message's topic needs SUB permission, and a retry or dead letter its group"))
	}
	return f.add(&found[0])
}

// byKey searches the topics in the order in which a message passes them. So one that moves on meanwhile is not missed.
func (f *copyFinder) byKey() error {
	var plain, retries []string
	for _, name := range slices.Sorted(maps.Keys(f.b.store.MetaTable(topicsTable))) {
		switch {
		case reserved(name):
		case groupOfTopic(name) != "":
			retries = append(retries, name)
		case (f.topic == "" || name == f.topic) && f.holds(acl.Topic(name, acl.Sub)):
			plain = append(plain, name)
		}
	}
	slices.Reverse(retries) // %RETRY% before %DLQ%
	waiting := []string{deferred.HalfTopic, deferred.DiscardTopic, deferred.TimerTopic, store.ScheduleTopic}
	for _, name := range slices.Concat(waiting, plain, retries) {
		if err := f.search(name); errors.Is(err, store.ErrInvalid) {
			f.found.NoIndex = true
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// search reads a topic's newest matches in one go: pages by time would lose part of a batch, which has one store time.
func (f *copyFinder) search(topic string) error {
	if f.bytes > maxCopyBytes {
		f.found.Partial = true
		return nil
	}
	res, cut, err := f.b.store.Search(store.Query{Topic: topic, Key: f.key, MaxCount: maxCopiesRead})
	if err != nil {
		return err
	}
	matches, err := res.Records.Messages()
	if err != nil {
		return err
	}
	for _, m := range slices.Backward(matches) {
		if f.bytes > maxCopyBytes {
			cut = true
			break
		}
		if f.visible(&m) {
			if err := f.add(&m); err != nil {
				return err
			}
		}
	}
	f.found.Partial = f.found.Partial || cut
	return nil
}

// groupOfTopic returns the group of a retry or dead-letter topic, and "" for any other.
func groupOfTopic(name string) string {
	for _, prefix := range []string{retryPrefix, deadLetterPrefix} {
		if group, ok := strings.CutPrefix(name, prefix); ok {
			return group
		}
	}
	return ""
}

// visible reports whether a record was asked for, and the asker may know of it.
func (f *copyFinder) visible(m *store.Message) bool {
	bound := boundFor(m)
	if group := groupOfTopic(bound); group != "" && f.may(acl.Group(group)) != nil {
		return false
	}
	return (f.topic == "" || f.topic == Origin(m) || f.topic == bound) && f.mayReadOrigin(m)
}

func (f *copyFinder) add(m *store.Message) error {
	c := remoting.Copy{
		ID: m.ID(), Pos: m.Pos, Topic: m.Topic, QueueID: m.QueueID, QueueOffset: m.QueueOffset,
		BornTime: m.BornTime.UnixMilli(), StoreTime: m.StoreTime.UTC(), Due: f.b.store.Due(m).UTC(),
		Tries: m.ReconsumeTimes, PreparedPos: m.PreparedPos, Properties: []byte(m.Properties),
	}
	if !c.Due.IsZero() && f.b.store.Deleted(m) { // it has gone with its topic, and will never be due
		return nil
	}
	if m.Topic == deferred.HalfTopic {
		checks, err := f.b.store.TransactionChecks(store.Transaction{Pos: m.Pos, QueueOffset: m.QueueOffset})
		if err != nil && !errors.Is(err, store.ErrNoTransaction) {
			return err
		}
		c.Open, c.Checks = err == nil, checks
	}
	f.found.Records, f.bytes = append(f.found.Records, c), f.bytes+copyCost+len(c.Properties)
	return nil
}
