package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"dlnode/internal/client"
	"dlnode/store"
)

// text returns s as it is if a terminal would only show it, and otherwise in
// quotes, with escapes. Whatever comes from a message or a node is printed
// through text or printJSON.
func text(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return s
	}
	return strconv.QuoteToGraphic(s)
}

// printJSON prints v on one line. JSON lets DEL, the C1 controls and the
// bidirectional marks stand in a string, so they are escaped here.
func printJSON(v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	line := make([]byte, 0, len(data)+1)
	for _, r := range string(data) {
		if strconv.IsGraphic(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err = os.Stdout.Write(append(line, '\n'))
	return err
}

func printStatus(s client.Status) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	orDash := func(s string) string { return cmp.Or(text(s), "-") }
	fmt.Fprintf(w, "id\t%s\nrole\t%s\n", orDash(s.ID), text(s.Role))
	fmt.Fprintf(w, "log\t%d to %d, committed to %d\n", s.MinOffset, s.MaxOffset, s.CommittedOffset)
	switch store.Role(s.Role) {
	case store.RoleSlave:
		fmt.Fprintf(w, "state\t%s\n", orDash(s.SlaveState))
	case store.RoleMaster:
	default:
		fmt.Fprintf(w, "leader\t%s\nterm\t%d\nvoting\t%t\n", orDash(s.Leader), s.Term, s.Voting)
		for _, m := range s.Members {
			fmt.Fprintf(w, "member\t%s\tpeer %s\tclient %s\treachable %t\n", text(m.ID), orDash(m.PeerAddr), orDash(m.ClientAddr), m.Reachable)
		}
	}
	if s.SlaveLag != 0 {
		fmt.Fprintf(w, "slave lag\t%d bytes\n", s.SlaveLag)
	}
	if s.Problem != "" {
		fmt.Fprintf(w, "problem\t%s\n", text(s.Problem))
	}
	if r := s.Repairs; r.Frames+r.Files+r.Rebuilds > 0 {
		fmt.Fprintf(w, "repaired\t%d bytes of the log in %d frames, %d files, %d rebuilds\n", r.Bytes, r.Frames, r.Files, r.Rebuilds)
	}
	for _, d := range s.Damage {
		fmt.Fprintf(w, "damaged\t%s\n", describeDamage(d))
	}
	return w.Flush()
}

// A place is where a message is stored.
type place struct {
	ID          string `json:"id"`
	Topic       string `json:"topic"`
	QueueID     int32  `json:"queueId"`
	QueueOffset int64  `json:"queueOffset"`
}

func (p place) String() string {
	return fmt.Sprintf("id=%s topic=%s queue=%d offset=%d", text(p.ID), text(p.Topic), p.QueueID, p.QueueOffset)
}

// A view is a message as consume and query print it.
type view struct {
	place
	StoreTime  time.Time         `json:"storeTime"`
	Tag        string            `json:"tag,omitempty"`
	Keys       []string          `json:"keys,omitempty"`
	Properties map[string]string `json:"properties"`
	Body       *string           `json:"body,omitempty"`
	BodyBase64 []byte            `json:"bodyBase64,omitempty"` // in place of a body that is not UTF-8
	Compressed bool              `json:"compressed,omitempty"` // the body could not be inflated
}

// newView inflates m's body. One that cannot be inflated is shown as it is
// stored, with a warning, so that it does not hide the messages behind it.
func newView(m *store.Message) view {
	v := view{
		place:      place{m.ID(), m.Topic, m.QueueID, m.QueueOffset},
		StoreTime:  m.StoreTime.UTC(),
		Tag:        m.Properties.Get("TAGS"),
		Keys:       strings.FieldsFunc(m.Properties.Get("KEYS"), func(r rune) bool { return r == ' ' }),
		Properties: maps.Collect(m.Properties.All()),
	}
	body, err := client.Inflate(m)
	if err != nil {
		fmt.Fprintf(os.Stderr, "dlnode: message %s is shown compressed: %v\n", v.ID, err)
		body, v.Compressed = m.Body, true
	}
	if utf8.Valid(body) {
		v.Body = new(string(body))
	} else {
		v.BodyBase64 = body
	}
	return v
}

func (v view) body() string {
	if v.Body != nil {
		return *v.Body
	}
	return string(v.BodyBase64)
}

func (v view) line() string {
	return fmt.Sprintf("%v time=%s tag=%s keys=%s body=%s", v.place,
		v.StoreTime.Format(timeFormat), text(v.Tag), text(strings.Join(v.Keys, " ")), text(v.body()))
}
