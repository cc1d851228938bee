package dedup

import (
	"bytes"
	"cmp"

	"dlnode/internal/base/record"
)

// chunk is how much of the log a tailReader reads at a time, unless a record is larger.
const chunk = 1 << 20

// firstSkip is the first step over damage. Each further one is twice as long.
const firstSkip = 256

// tailReader reads the log's records from its end backward. The log has no back
// links, so it knows a record by its magic and by the position that it holds. A
// body can imitate that: what a tailReader yields is a hint, to be looked up properly.
type tailReader struct {
	// Read is store.ReadLog: it stops at a segment's end.
	Read func(pos int64, maxBytes int) ([]byte, error)
	// Start and End span what is left to read.
	Start, End int64
}

// Back returns the records just before End, oldest first, and moves End to the
// first. It returns none at Start. It steps over what cannot be read, and
// returns the first such error with the rest.
func (t *tailReader) Back() (records []record.Record, err error) {
	for size := int64(chunk); len(records) == 0 && t.End > t.Start; size *= 2 {
		from := max(t.End-size, t.Start)
		for pos, skip := from, int64(firstSkip); pos < t.End; {
			data, readErr := t.Read(pos, int(t.End-pos))
			if readErr != nil || len(data) == 0 {
				err, pos, skip = cmp.Or(err, readErr), pos+skip, 2*skip
				continue
			}
			records = appendRecords(records, pos, data)
			pos += int64(len(data))
		}
		if len(records) > 0 {
			t.End = records[0].Pos()
		} else if from == t.Start || size > 32*chunk { // larger than any record
			t.End, size = from, chunk/2
		}
	}
	return records, err
}

func appendRecords(records []record.Record, pos int64, data []byte) []record.Record {
	const magicAt, magic = 4, "\xDA\xA3\x20\xA7"
	for at := 0; at+record.MinSize <= len(data); {
		skip := bytes.Index(data[at+magicAt:], []byte(magic))
		if skip < 0 {
			break
		}
		at += skip
		if r, _, err := record.Parse(data[at:]); err == nil && r.Pos() == pos+int64(at) {
			records, at = append(records, r), at+len(r)
		} else {
			at++
		}
	}
	return records
}
