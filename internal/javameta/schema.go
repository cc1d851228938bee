package javameta

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"dlnode/internal/deferred"
	"dlnode/internal/record"
	"dlnode/internal/spelling"
)

const (
	maxQueues = 1024
	// TimerTopic holds a Java 5 broker's timer messages.
	TimerTopic = "rmq_sys_wheel_timer"
)

// Internal reports whether a topic belongs to a broker's own workings.
func Internal(topic string) bool {
	switch topic {
	case "TBW102", "SCHEDULE_TOPIC_XXXX", deferred.HalfTopic, deferred.OpTopic, "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT":
		return true
	}
	return strings.HasPrefix(topic, "rmq_sys_")
}

func isGroupName(s string) bool { return spelling.Within(s, "%|_-", 255) }

// topicFields are those that both sides name alike.
type topicFields struct {
	ReadQueues  int32 `json:"readQueueNums"`
	WriteQueues int32 `json:"writeQueueNums"`
	Perm        int32 `json:"perm"`
	SysFlag     int32 `json:"topicSysFlag,omitempty"`
	Order       bool  `json:"order,omitempty"`
}

type storedTopic struct {
	topicFields
	MessageType string `json:"messageType,omitempty"`
}

type javaTopic struct {
	Name string `json:"topicName"`
	topicFields
	FilterType string            `json:"topicFilterType"`
	Attributes map[string]string `json:"attributes,omitempty"`
}

func readTopic(name string, value json.RawMessage, into Table) error {
	t := javaTopic{topicFields: topicFields{ReadQueues: 16, WriteQueues: 16, Perm: 6}}
	switch err := json.Unmarshal(value, &t); {
	case err != nil:
		return err
	case Internal(name) || name == deferred.DiscardTopic:
		return nil
	case record.CheckTopic(name) != nil: // such as the broker's own name, if that has dots
		return errUnusable
	case t.Attributes["queue.type"] == "BatchCQ":
		return lack{errors.New("it has batch queues (queue.type=BatchCQ), which dlnode lacks")}
	case t.Attributes["cleanup.policy"] == "COMPACTION":
		return lack{errors.New("it is compacted (cleanup.policy=COMPACTION), which dlnode cannot do")}
	case min(t.ReadQueues, t.WriteQueues) < 0 || max(t.ReadQueues, t.WriteQueues) > maxQueues:
		return lack{fmt.Errorf("it has %d read and %d write queues: want 0 to %d", t.ReadQueues, t.WriteQueues, maxQueues)}
	}
	t.Perm &= 7
	into[name] = encode(storedTopic{t.topicFields, t.Attributes["message.type"]})
	return nil
}

func topicEntries(table Table) map[string]string {
	entries := map[string]string{}
	for name, text := range table {
		var t storedTopic
		if json.Unmarshal([]byte(text), &t) != nil {
			continue
		}
		out := javaTopic{Name: name, topicFields: t.topicFields, FilterType: "SINGLE_TAG"}
		if t.MessageType != "" {
			out.Attributes = map[string]string{"message.type": t.MessageType}
		}
		entries[encode(name)] = encode(out)
	}
	return entries
}

// Group is a consumer group's settings, RocketMQ's SubscriptionGroupConfig. It is both
// sent and stored; an absent member has its value in NewGroup.
type Group struct {
	Name          string `json:"groupName,omitempty"` // not stored: it is the key
	Consume       bool   `json:"consumeEnable"`
	FromMin       bool   `json:"consumeFromMinEnable"` // kept for tools; no broker reads it
	Broadcast     bool   `json:"consumeBroadcastEnable"`
	Notify        bool   `json:"notifyConsumerIdsChangedEnable"`
	RetryQueues   int32  `json:"retryQueueNums"`
	RetryMaxTimes int32  `json:"retryMaxTimes"`
	BrokerID      int64  `json:"brokerId"`
	SlowBrokerID  int64  `json:"whichBrokerWhenConsumeSlowly"`
}

// NewGroup returns RocketMQ's default settings.
func NewGroup(name string) Group {
	return Group{Name: name, Consume: true, FromMin: true, Broadcast: true, Notify: true, RetryQueues: 1, RetryMaxTimes: 16, SlowBrokerID: 1}
}

func parseGroup(text []byte) (Group, error) {
	g := NewGroup("")
	err := json.Unmarshal(text, &g)
	return g, err
}

func readGroup(name string, value json.RawMessage, into Table) error {
	g, err := parseGroup(value)
	switch {
	case err != nil:
		return err
	case !isGroupName(name):
		return errUnusable
	case g.RetryQueues < 0 || g.RetryQueues > maxQueues:
		return lack{fmt.Errorf("retryQueueNums is %d: want 0 to %d", g.RetryQueues, maxQueues)}
	}
	g.Name = ""
	into[name] = encode(g)
	return nil
}

func groupEntries(table Table) map[string]string {
	entries := map[string]string{}
	for name, text := range table {
		if g, err := parseGroup([]byte(text)); err == nil {
			g.Name = name
			entries[encode(name)] = encode(g)
		}
	}
	return entries
}

type storedOffset struct {
	Offset  int64 `json:"offset"`
	Resets  int64 `json:"resets,omitempty"`
	Created int64 `json:"created,omitempty"`
}

// AddChecker adds to a table of offsets the one from which the Java broker is to
// check transactions. It takes that from a store's runtime info.
func AddChecker(offsets Table, info map[string]string) {
	if offset, err := strconv.ParseInt(info["transactionHalfOffset"], 10, 64); err == nil {
		offsets["CID_RMQ_SYS_TRANS/"+deferred.HalfTopic+"/0"] = Offset(offset)
	}
}

// Offset is the value in the table of offsets for one without a history.
func Offset(offset int64) string { return encode(storedOffset{Offset: offset}) }

// ParseOffset reads an entry that Parse has put in the table of offsets.
func ParseOffset(key, value string) (topic string, queue int32, offset int64) {
	var v storedOffset
	_ = json.Unmarshal([]byte(value), &v) // it is this package's own
	parts := strings.Split(key, "/")
	id, _ := parseID(parts[2], 0)
	return parts[1], int32(id), v.Offset
}

// MoveOffset returns a stored offset with the position of another, and its own history.
func MoveOffset(old, to string) string {
	var was, v storedOffset
	if errors.Join(json.Unmarshal([]byte(old), &was), json.Unmarshal([]byte(to), &v)) != nil {
		return to
	}
	if v.Offset < was.Offset {
		was.Resets++
	}
	was.Offset = v.Offset
	return encode(was)
}

// Supplement makes a table that may be out of date keep all that a logged one has.
// Only its offsets count, where they are further on.
func (f *File) Supplement(table, logged Table) {
	for key, value := range logged {
		var own, theirs storedOffset
		further := f == Offsets && errors.Join(json.Unmarshal([]byte(table[key]), &own), json.Unmarshal([]byte(value), &theirs)) == nil && own.Offset > theirs.Offset
		if !further && f != Delays { // whose progress never goes back
			table[key] = value
		}
	}
}

func readOffsets(key string, value json.RawMessage, into Table) error {
	var queues map[string]*int64
	topic, name, ok := strings.Cut(key, "@")
	switch err := json.Unmarshal(value, &queues); {
	case err != nil:
		return err
	case !ok:
		return errors.New("want topic@group")
	case Internal(topic):
		return nil
	case record.CheckTopic(topic) != nil || !isGroupName(name):
		return errUnusable
	}
	for queue, offset := range queues {
		id, err := parseID(queue, 0)
		if err != nil {
			return fmt.Errorf("queue %w", err)
		}
		if offset == nil {
			return fmt.Errorf("queue %d is null: want an offset", id)
		}
		if *offset >= 0 { // -1 is a client's way to say that it has none
			into[fmt.Sprint(name, "/", topic, "/", id)] = Offset(*offset)
		}
	}
	return nil
}

func offsetEntries(table Table) map[string]string {
	queues := map[string]map[string]string{}
	for key, text := range table {
		var v storedOffset
		parts := strings.Split(key, "/")
		if len(parts) != 3 || json.Unmarshal([]byte(text), &v) != nil {
			continue
		}
		if _, err := parseID(parts[2], 0); err != nil {
			continue
		}
		name := encode(parts[1] + "@" + parts[0])
		if queues[name] == nil {
			queues[name] = map[string]string{}
		}
		queues[name][parts[2]] = strconv.FormatInt(v.Offset, 10)
	}
	entries := map[string]string{}
	for name, offsets := range queues {
		entries[name] = string(appendObject(nil, offsets, ""))
	}
	return entries
}

// readDelay turns a level into its queue.
func readDelay(level string, value json.RawMessage, into Table) error {
	id, err := parseID(level, 1)
	if err != nil {
		return fmt.Errorf("level %w", err)
	}
	offset, err := strconv.ParseUint(string(value), 10, 63)
	if err != nil {
		return fmt.Errorf("offset %.40q: want a number from 0 up", value)
	}
	into[strconv.FormatInt(id-1, 10)] = strconv.FormatUint(offset, 10)
	return nil
}

func delayEntries(table Table) map[string]string {
	entries := map[string]string{}
	for queue, offset := range table {
		if id, err := parseID(queue, 0); err == nil {
			entries[strconv.FormatInt(id+1, 10)] = offset
		}
	}
	return entries
}
