// Package javatest lays stores out as the Java broker does, for tests that cannot run one. test/interop has the real broker.
package javatest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/internal/storage/deferred"
)

// A Store is the files of a Java broker's store, with segments of 8 KiB and ten units to a queue file.
type Store struct {
	Log   []byte
	Next  map[string]int64  // each topic's next offset
	Time  int64             // of the last record
	Files map[string]string // all but the segments, by path
}

// Add appends a message to a topic's first queue.
func (j *Store) Add(topic, body, properties string) (pos int64) {
	r := record.Record(record.Append(nil, &record.Fields{Topic: topic, Body: fmt.Appendf(nil, "%-300s", body), Properties: properties}))
	if room := 8192 - len(j.Log)%8192; len(r)+record.BlankSize > room {
		j.Log = append(append(j.Log, record.Blank(int64(room))...), strings.Repeat("\xEE", room-record.BlankSize)...)
	}
	pos, j.Time = int64(len(j.Log)), j.Time+1000
	r.Stamp(j.Next[topic], pos, j.Time)
	j.Log = append(j.Log, r...)
	queue := "consumequeue/" + topic + "/0/" + disk.PosName(j.Next[topic]/10*200)
	unit := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(pos)), uint32(len(r)))
	j.Files[queue] = j.Files[queue][:j.Next[topic]%10*20] + string(unit) + strings.Repeat("\x00", 188-int(j.Next[topic]%10*20))
	j.Next[topic]++
	return pos
}

func (j *Store) deleteTopic(topic string) {
	delete(j.Next, topic)
	maps.DeleteFunc(j.Files, func(name, _ string) bool { return strings.HasPrefix(name, "consumequeue/"+topic+"/") })
}

// Write puts the files in dir, but for the first segment, which has expired.
func (j *Store) Write(t testutil.T, dir string) {
	t.Helper()
	files := maps.Clone(j.Files)
	for pos := 8192; pos < len(j.Log); pos += 8192 {
		files["commitlog/"+disk.PosName(int64(pos))] = (string(j.Log[pos:]) + strings.Repeat("\x00", 8192))[:8192]
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		testutil.Must(t, errors.Join(simdisk.FS.MkdirAll(filepath.Dir(path)), simdisk.FS.WriteFile(path, []byte(content))))
	}
}

// Sample has metadata, an expired queue, deleted topics, and delayed messages whose saved progress lags.
func Sample() *Store {
	j := &Store{Next: map[string]int64{}, Time: time.Now().Add(-time.Hour).UnixMilli(), Files: map[string]string{
		"config/topics.json":         `{"topicConfigTable":{"T":{"readQueueNums":2}}}`,
		"config/consumerOffset.json": `{"offsetTable":{"T@g":{0:7}}}`,
		"config/delayOffset.json":    `{"offsetTable":{1:1}}`,
	}}
	for range 12 {
		j.Add("Quiet", "", "")
	}
	for i := range 40 {
		j.Add("T", fmt.Sprint(i), "p\x01\x00")
	}
	j.Add("Gone", "", "")
	j.Add("Again", "old", "")
	j.Add("Again", "old", "")
	j.deleteTopic("Gone")
	j.deleteTopic("Again")
	j.Add("Again", "new", "")
	// Of four, two were delivered; the progress that was saved counts one. The third is like the second.
	const waiting = "REAL_TOPIC\x01Late\x02REAL_QID\x010"
	for i, topic := range []string{deferred.ScheduleTopic, "Late", deferred.ScheduleTopic, deferred.ScheduleTopic, "Late", deferred.ScheduleTopic} {
		j.Add(topic, "aabbbc"[i:i+1], waiting)
	}
	j.Files["checkpoint"] = string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(j.Time)), uint64(j.Time)))
	return j
}

// Reader is the part of a store.Store that ExpectSample reads.
type Reader interface {
	Offsets(topic string, queue int32) (minOffset, maxOffset int64)
	MetaTable(table string) map[string]string
}

// ExpectSample checks the queues and the metadata of a store that has taken Sample in, and delivered its delayed messages.
func ExpectSample(t testutil.T, s Reader) {
	t.Helper()
	for topic, want := range map[string][2]int64{"Quiet": {12, 12}, "T": {8, 40}, "Gone": {}, "Again": {0, 1}, "Late": {0, 4}} {
		if low, high := s.Offsets(topic, 0); [2]int64{low, high} != want {
			t.Fatalf("%s spans %d to %d, want %d", topic, low, high, want)
		}
	}
	if offset, topics := s.MetaTable("offsets")["g/T/0"], s.MetaTable("topics"); offset != `{"offset":7}` || len(topics) != 1 {
		t.Fatalf("the offset is %s; the topics are %v", offset, topics)
	}
}

// AsDLedger frames the log as DLedger does, from a segment on. It returns where each entry starts.
func (j *Store) AsDLedger(divided int) (entries []int) {
	be, old, places := binary.BigEndian, j.Log[divided:], map[uint64]uint64{}
	j.Log = slices.Clone(j.Log[:divided])
	for len(old) > 0 {
		size := int(record.Size(old))
		r := record.Record(slices.Clone(old[:size]))
		if old = old[size:]; record.IsBlank(r) {
			continue
		}
		if room := 8192 - len(j.Log)%8192; size+56 > room {
			j.Log = append(be.AppendUint64(j.Log, 0xFFFFFFFF<<32|uint64(room)), make([]byte, room-8)...)
		}
		pos := len(j.Log)
		places[uint64(r.Pos())] = uint64(pos + 48)
		r.Stamp(r.QueueOffset(), int64(pos+48), r.StoreTime())
		for _, field := range []int{1<<32 | (48 + size), len(entries), 2, pos, 0, size} {
			j.Log = be.AppendUint64(j.Log, uint64(field))
		}
		j.Log, entries = append(j.Log, r...), append(entries, pos)
	}
	for name, content := range j.Files {
		for units, at := []byte(content), 0; strings.HasPrefix(name, "consumequeue/") && at < len(units); at += 20 {
			if pos, ok := places[be.Uint64(units[at:])]; ok {
				be.PutUint64(units[at:], pos)
			}
			j.Files[name] = string(units)
		}
	}
	j.Files["dledger-n1/checkpoint"] = fmt.Sprintf("endIndex=0\ncommittedIndex=%d\n", len(entries)-3)
	return entries
}

// Stored writes the files, with the segments from divided on where DLedger has them.
func (j *Store) Stored(t *testing.T, divided int) string {
	dir := t.TempDir()
	j.Write(t, dir)
	for pos := divided; pos < len(j.Log); pos += 8192 {
		name, data := disk.PosName(int64(pos)), filepath.Join(dir, "dledger-n1", "data")
		testutil.Must(t, errors.Join(simdisk.FS.MkdirAll(data), os.Rename(filepath.Join(dir, "commitlog", name), filepath.Join(data, name))))
	}
	return dir
}
