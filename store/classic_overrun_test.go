package store

import (
	"bytes"
	"strings"
	"testing"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/disk/simdisk"
	"dlnode/internal/base/testutil"
)

// spoilTail stops a pair whose last record has a sector begin in its properties. One node is left as
// after a kill, with no sums, a mark only if marked, and with what spoil makes of that sector, in which the record ends at end.
func spoilTail(t *testing.T, node int, marked bool, spoil func(sector []byte, end int)) *patients {
	t.Parallel()
	p := newPatients(t, pair).withoutScrub()
	s := p.open()
	fill(t, s, 0, 4)
	m := &Message{Topic: "U", Body: []byte("body")}
	size := 2*disk.SectorSize - int(s.log.End()+100)%disk.SectorSize + 100
	m.Properties = m.Properties.With("note", strings.Repeat("a", size))
	_, err := s.Put(ctx, m)
	testutil.Must(t, err)
	p.settled()
	end := s.log.End()
	p.crash(1, 0)
	if !marked {
		testutil.Must(t, simdisk.FS.Remove(p.opts[node].Dir+"/state/durable"))
	}
	testutil.Must(t, simdisk.FS.Prune(p.opts[node].Dir+"/"+sumsDir, func(disk.Entry) bool { return false }))
	path, off := p.segment(node, end)
	overwrite(t, path, off, func(file []byte) []byte {
		sector := file[off-off%disk.SectorSize:]
		spoil(sector, int(off%disk.SectorSize))
		return sector
	})
	return p
}

func expectUnaltered(t *testing.T, p *patients) {
	t.Helper()
	p.start(0, 1)
	awaitState(t, p.stores[1], SlaveFollowing, "")
	p.awaitSameLogs()
	if !bytes.Contains(p.logOf(0), bytes.Repeat([]byte("a"), disk.SectorSize)) || bytes.Contains(p.logOf(0), []byte("ax")) {
		t.Fatal("the record is lost or altered")
	}
	p.expectWhole(0, 4)
}

func TestRecordThatRunsIntoAMisplacedSectorIsFetchedAgain(t *testing.T) {
	for node, name := range []string{"master", "slave"} {
		for where, marked := range map[string]bool{" past the mark": false, " at the mark": true} {
			t.Run(name+where, func(t *testing.T) {
				expectUnaltered(t, spoilTail(t, node, marked, func(sector []byte, _ int) { copy(sector, strings.Repeat("x", disk.SectorSize)) }))
			})
		}
	}
}

func TestSlaveFetchesAgainARecordWhoseDamagePassesForATornWrite(t *testing.T) {
	expectUnaltered(t, spoilTail(t, 1, false, func(sector []byte, end int) {
		copy(sector, strings.Repeat("x", end))
		sector[end+12] = 'x'
	}))
}

func TestRecordBeforeATornWriteOrAFlippedBitIsKept(t *testing.T) {
	for name, head := range map[string]string{
		"size alone": "\x00\x00\x01\x10", "half a magic": "\x00\x00\x01\x10\xda\xa3", "no size": "\x00\x00\x00\x00\xda\xa3\x20\xa7",
		"half a blank": "\x00\x00\x00\x00\xcb\xd4", "flipped zero": "\x40", "flipped magic": "\x00\x00\x01\x10\xda\xa3\x21\xa7",
	} {
		t.Run(name, func(t *testing.T) {
			p := spoilTail(t, 1, false, func(sector []byte, end int) { copy(sector[end:], head) })
			p.start(1)
			if _, end := p.stores[1].Offsets("U", 0); end != 1 {
				t.Fatal("the record is gone")
			}
		})
	}
}
