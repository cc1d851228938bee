package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"dlnode/internal/base/record"
	"dlnode/internal/storage/deferred"
	"dlnode/store"
)

func dumpCommand() *cli.Command {
	position := func(name, usage, byDefault string) cli.Flag {
		return &cli.Int64Flag{Name: name, Usage: usage, DefaultText: byDefault, Action: func(_ *cli.Context, pos int64) error {
			if pos < 0 {
				return usagef("--%s: %d: want 0 or more", name, pos)
			}
			return nil
		}}
	}
	return &cli.Command{
		Name:  "dump",
		Usage: "print the records of a stopped store without changing it",
		UsageText: examples(
			"dlnode dump --store data --topic orders --count 10",
			"dlnode dump -c broker.conf --from 1073741824 --json",
		),
		Flags: append(storeFlags(),
			&cli.StringFlag{Name: "topic", Usage: "only the records of the topic with this `NAME`, and those that wait for it", Action: func(_ *cli.Context, name string) error {
				if err := record.CheckTopic(name); err != nil { // the store's own topics too
					return usagef("--topic: %w", err)
				}
				return nil
			}},
			position("from", "begin at this `POSITION` in the log", "its start"),
			position("to", "stop before this `POSITION`", "its end"),
			&cli.Int64Flag{Name: "count", Usage: "stop after `N` records", DefaultText: "all", Action: positive[int64]("count")},
			jsonFlag(),
		),
		Action: runDump,
	}
}

func runDump(c *cli.Context) error {
	dir, err := storeDir(c)
	if err != nil {
		return err
	}
	topic, from, to, count, asJSON := c.String("topic"), c.Int64("from"), c.Int64("to"), c.Int64("count"), c.Bool("json")
	bounded := c.IsSet("to")
	if bounded && to <= from {
		return usagef("--to: %d: want more than --from, which is %d", to, from)
	}
	errEnough := errors.New("enough")
	var printed int64
	err = store.Dump(c.Context, store.Options{Dir: dir}, from, func(m *store.Message) (err error) {
		if bounded && m.Pos >= to {
			return errEnough
		}
		if topic != "" && m.Topic != topic && (waitingKinds[m.Topic] == "" || m.Properties.Get(deferred.RealTopic) != topic) {
			return nil
		}
		if r := newRecordView(m); asJSON {
			err = printJSON(r)
		} else {
			_, err = fmt.Println(r)
		}
		if printed++; err == nil && printed == count {
			return errEnough
		}
		return err
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// recordHead is what every record of a dump begins with.
type recordHead struct {
	Pos  int64  `json:"pos"`
	Kind string `json:"kind"`
}

type messageRecord struct {
	recordHead
	view
}

func (r messageRecord) String() string {
	var target string
	if waitingKinds[r.Topic] == r.Kind {
		target = " for=" + text(r.Properties[deferred.RealTopic]+"/"+r.Properties[deferred.RealQueue])
	}
	return fmt.Sprintf("pos=%d kind=%s%s %s", r.Pos, r.Kind, target, r.line())
}

type systemRecord struct {
	recordHead
	StoreTime time.Time    `json:"storeTime"`
	Changes   []metaChange `json:"changes"`
}

type metaChange struct {
	Op    string `json:"op"`
	Table string `json:"table"`
	Key   string `json:"key"`
	Value string `json:"value,omitempty"`
}

func (r systemRecord) String() string {
	var changes []string
	for _, c := range r.Changes {
		changes = append(changes, strings.TrimSpace(c.Op+" "+text(c.Table+"/"+c.Key)+" "+text(c.Value)))
	}
	return fmt.Sprintf("pos=%d kind=system time=%s %s", r.Pos, r.StoreTime.Format(timeFormat), cell(strings.Join(changes, "; ")))
}

func newRecordView(m *store.Message) fmt.Stringer {
	if changes, ok := m.MetaChanges(); ok {
		r := systemRecord{recordHead{m.Pos, "system"}, m.StoreTime.UTC(), []metaChange{}}
		for _, c := range changes {
			op := "set"
			if c.Delete {
				op = "delete"
			} else if c.IfAbsent {
				op = "create"
			}
			r.Changes = append(r.Changes, metaChange{op, c.Table, c.Key, c.Value})
		}
		return r
	}
	kind := "message"
	switch state := m.SysFlag & record.TransactionMask; {
	case state == record.Prepared:
		kind = "prepared"
	case state == record.RolledBack:
		kind = "rolled-back"
	case waitingKinds[m.Topic] != "":
		kind = waitingKinds[m.Topic]
	}
	return messageRecord{recordHead{m.Pos, kind}, newView(m)}
}

// waitingKinds names the records on the topics where messages wait.
var waitingKinds = map[string]string{store.ScheduleTopic: "delayed", deferred.HalfTopic: "half", deferred.TimerTopic: "timed"}
