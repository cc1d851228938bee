package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
)

// javaFiles is a store as the Java broker lays it out, by path. test/interop has the real one.
type javaFiles struct {
	log   []byte
	next  map[string]int64
	time  int64
	files map[string]string
}

func (j *javaFiles) add(topic, body, properties string) (pos int64) {
	r := record.Record(record.Append(nil, &record.Fields{Topic: topic, Body: fmt.Appendf(nil, "%-300s", body), Properties: properties}))
	if room := 8192 - len(j.log)%8192; len(r)+record.BlankSize > room {
		j.log = append(append(j.log, record.Blank(int64(room))...), strings.Repeat("\xEE", room-record.BlankSize)...)
	}
	pos, j.time = int64(len(j.log)), j.time+1000
	r.Stamp(j.next[topic], pos, j.time)
	j.log = append(j.log, r...)
	queue := "consumequeue/" + topic + "/0/" + disk.PosName(j.next[topic]/10*200)
	unit := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(pos)), uint32(len(r)))
	j.files[queue] = j.files[queue][:j.next[topic]%10*20] + string(unit) + strings.Repeat("\x00", 188-int(j.next[topic]%10*20))
	j.next[topic]++
	return pos
}

func (j *javaFiles) deleteTopic(topic string) {
	delete(j.next, topic)
	maps.DeleteFunc(j.files, func(name, _ string) bool { return strings.HasPrefix(name, "consumequeue/"+topic+"/") })
}

func (j *javaFiles) write(t testutil.T, dir string) {
	t.Helper()
	files := maps.Clone(j.files)
	for pos := 8192; pos < len(j.log); pos += 8192 { // the first has expired
		files["commitlog/"+disk.PosName(int64(pos))] = (string(j.log[pos:]) + strings.Repeat("\x00", 8192))[:8192]
	}
	for name, content := range files {
		path := filepath.Join(dir, name)
		testutil.Must(t, errors.Join(disk.MkdirAll(filepath.Dir(path)), disk.WriteFile(path, []byte(content))))
	}
}

func javaStore() *javaFiles {
	j := &javaFiles{next: map[string]int64{}, time: time.Now().Add(-time.Hour).UnixMilli(), files: map[string]string{
		"config/topics.json":         `{"topicConfigTable":{"T":{"readQueueNums":2}}}`,
		"config/consumerOffset.json": `{"offsetTable":{"T@g":{0:7}}}`,
		"config/delayOffset.json":    `{"offsetTable":{1:1}}`,
	}}
	for range 12 {
		j.add("Quiet", "", "")
	}
	for i := range 40 {
		j.add("T", fmt.Sprint(i), "p\x01\x00")
	}
	j.add("Gone", "", "")
	j.add("Again", "old", "")
	j.add("Again", "old", "")
	j.deleteTopic("Gone")
	j.deleteTopic("Again")
	j.add("Again", "new", "")
	// Of four, two were delivered; the progress that was saved counts one. The third is like the second.
	const waiting = "REAL_TOPIC\x01Late\x02REAL_QID\x010"
	for i, topic := range []string{ScheduleTopic, "Late", ScheduleTopic, ScheduleTopic, "Late", ScheduleTopic} {
		j.add(topic, "aabbbc"[i:i+1], waiting)
	}
	j.files["checkpoint"] = string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(j.time)), uint64(j.time)))
	return j
}

func expectAdopted(t testutil.T, s *Store) {
	t.Helper()
	testutil.Eventually(t, "no delayed message waits", func() bool {
		from, to := s.machines.Delays.Undelivered(0)
		return from == to
	})
	for topic, want := range map[string][2]int64{"Quiet": {12, 12}, "T": {8, 40}, "Gone": {}, "Again": {0, 1}, "Late": {0, 4}} {
		if low, high := s.Offsets(topic, 0); [2]int64{low, high} != want {
			t.Fatalf("%s spans %d to %d, want %d", topic, low, high, want)
		}
	}
	offset, _ := s.Meta("offsets", "g/T/0")
	if got := numbers(t, drain(t, s, 0, Filter{})); len(got) != 32 || offset != `{"offset":7}` || s.MetaCount("topics") != 1 {
		t.Fatalf("T holds %v; the offset is %s; the topics are %v", got, offset, s.MetaTable("topics"))
	}
}

func TestJavaStoreIsTakenOverThroughPowerCuts(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		d, j := testutil.Disk(t), javaStore()
		o := small(d.Root())
		if rapid.Bool().Draw(t, "killed") {
			j.files["abort"], j.log = "", append(j.log, j.log[8192:8300]...)
		}
		j.write(t, o.Dir)
		for _, calls := range rapid.SliceOfN(rapid.IntRange(1, 400), 1, 2).Draw(t, "calls") {
			d.CutPowerAfter(calls)
			if s, err := Open(o); err == nil {
				_ = s.Close()
			}
			d.CutPowerAfter(0)
			d.Reboot(rapid.Uint64().Draw(t, "seed"))
		}
		s := mustOpen(t, o)
		expectAdopted(t, s)
		testutil.Must(t, s.Close())
		_, err := Verify(ctx, o.Dir)
		testutil.Must(t, err)
		// All of it is in the log.
		testutil.Must(t, disk.Remove(o.Dir+"/state/checkpoint"))
		expectAdopted(t, mustOpen(t, o))
	})
}

func TestJavaSlavesStoreIsLoggedAtPromotion(t *testing.T) {
	o := classicOptions(t, ClassicOptions{Role: Slave})
	j := javaStore()
	j.write(t, o.Dir)
	testutil.Must(t, mustOpen(t, o).Close())
	s := mustOpen(t, o)
	if _, ok := s.Meta("topics", "T"); !ok || s.Status().MaxPos != int64(len(j.log)) {
		t.Fatalf("the slave lacks the topic, or has written to its log: %+v", s.Status())
	}
	testutil.Must(t, s.Promote(AsyncMaster))
	expectAdopted(t, s)
	if err := s.MirrorJavaConfig("topics.json", []byte(`{"topicConfigTable":{}}`)); !errors.Is(err, ErrInvalid) {
		t.Errorf("a master mirrors: %v", err)
	}
}

func TestJavaBackupStandsInForAFileThatWasBeingSaved(t *testing.T) {
	j, o := javaStore(), classicOptions(t, ClassicOptions{})
	for name, left := range map[string]int{"topics.json": -1, "consumerOffset.json": 0, "delayOffset.json": 10} {
		name = "config/" + name
		j.files[name+".bak"] = j.files[name]
		if j.files[name] = j.files[name][:max(left, 0)]; left < 0 {
			delete(j.files, name)
		}
	}
	j.write(t, o.Dir)
	expectAdopted(t, mustOpen(t, o))
}

func TestJavaStoreIsRefusedUnchanged(t *testing.T) {
	file := func(name, content string) func(*javaFiles) {
		return func(j *javaFiles) { j.files[name] = content }
	}
	for want, change := range map[string]func(*javaFiles){
		"consumequeue is a RocksDB":  file("consumequeue/CURRENT", ""),
		"config/topics is a RocksDB": file("config/topics/CURRENT", ""),
		`"B" has batch queues`:       file("batchconsumequeue/B/0/x", ""),
		"static topic":               file("config/topicQueueMapping.json", `{"topicQueueMappingInfoMap":{"T":{}}}`),
		"by POP":                     file("config/messageRequestMode.json", `{"messageRequestModeMap":{"T":{"g":{"mode":"POP"}}}}`),
		"topics.json: it is empty":   file("config/topics.json", ""),
		"topics.json: line 1": func(j *javaFiles) {
			j.files["config/topics.json.bak"], j.files["config/topics.json"] = j.files["config/topics.json"], `{,}`
		},
		"(LMQ)":            func(j *javaFiles) { j.add("T", "", "INNER_MULTI_QUEUE_OFFSET\x010") },
		"1 timer messages": func(j *javaFiles) { j.add(javaTimerTopic, "", "TIMER_OUT_MS\x015") },
		`topic "a+b"`:      func(j *javaFiles) { j.files["abort"] = ""; j.add("a+b", "", "") },
		"where 40 is due":  func(j *javaFiles) { j.next["T"] = 50; j.add("T", "", "") },
		"was synced past":  func(j *javaFiles) { j.files["abort"] = ""; j.log[len(j.log)-100] ^= 1 },
		"the log goes on":  func(j *javaFiles) { j.files["checkpoint"] = ""; clear(j.log[8192+1024:][:512]) },
		"the log breaks":   func(j *javaFiles) { j.files["checkpoint"] = ""; j.log[len(j.log)-100] ^= 1 },
	} {
		j, o := javaStore(), classicOptions(t, ClassicOptions{})
		j.files["lock"] = "lock"
		change(j)
		j.write(t, o.Dir)
		before := filesBelow(t, o.Dir)
		s, err := Open(o)
		if err == nil {
			_ = s.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) || !maps.Equal(filesBelow(t, o.Dir), before) {
			t.Errorf("got %v, want %s; or the files have changed", err, want)
		}
	}
}

func filesBelow(t testutil.T, dir string) map[string]string {
	entries, err := disk.List(dir)
	testutil.Must(t, err)
	files := map[string]string{}
	for _, e := range entries {
		if path := filepath.Join(dir, e.Name); e.IsDir {
			maps.Copy(files, filesBelow(t, path))
		} else {
			data, err := disk.ReadFile(path)
			testutil.Must(t, err)
			files[path] = string(data)
		}
	}
	return files
}

// The first release opened a Java broker's log, and left its other files to grow stale.
func TestStaleJavaFilesAreNotTakenOver(t *testing.T) {
	o, j := classicOptions(t, ClassicOptions{}), javaStore()
	s := mustOpen(t, o)
	testutil.Must(t, s.UpdateMeta(ctx, MetaChange{Table: "offsets", Key: "g/T/0", Value: `{"offset":9}`}))
	testutil.Must(t, errors.Join(s.Close(), disk.Remove(s.path(takenFile))))
	for _, name := range []string{"checkpoint", "config/consumerOffset.json"} {
		testutil.Must(t, s.writeState(name, []byte(j.files[name])))
	}
	for range 2 {
		s = mustOpen(t, o)
		if offset, _ := s.Meta("offsets", "g/T/0"); offset != `{"offset":9}` {
			t.Fatalf("the offset is %s", offset)
		}
		testutil.Must(t, s.Close())
	}
}

func TestSlaveOfAJavaMasterLetsDeliveredMessagesExpire(t *testing.T) {
	j := javaStore()
	slave := mustOpen(t, classicOptions(t, ClassicOptions{Role: Slave, MasterAddr: startJavaMaster(t, j.log, 0).addr}))
	awaitPos(t, slave, int64(len(j.log)))
	slave.java.mu.Lock()
	testutil.Must(t, slave.findJavaDeliveries())
	slave.java.mu.Unlock()
	if from, to := slave.machines.Delays.Undelivered(0); from != 2 || to != 4 {
		t.Errorf("by the log alone, offsets %d to %d wait", from, to)
	}
	testutil.Must(t, slave.MirrorJavaConfig("delayOffset.json", []byte(`{"offsetTable":{1:4}}`)))
	if held := slave.fsm.Oldest(); held < int64(len(j.log)) {
		t.Errorf("retention is held at pos %d", held)
	}
}
