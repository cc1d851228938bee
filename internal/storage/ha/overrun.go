package ha

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
)

// Until a record has its sum nothing covers its properties. So where a sector
// begins in them, only the bytes after the record can show that it is damaged.

var errOverrun = errors.New("its properties end in a sector that does not belong here")

// restOfSector returns what follows a record without a sum in the sector that begins in its properties, if one does.
func (s *scanner) restOfSector(r record.Record) ([]byte, error) {
	_, properties := r.Tail()
	end := r.Pos() + int64(len(r))
	in := end % s.log.SegmentSize() % disk.SectorSize
	if in == 0 || in > int64(len(properties)) || s.repair == nil || s.repair.Summed(r) {
		return nil, nil
	}
	rest := make([]byte, min(disk.SectorSize-in, s.log.Room(end), s.log.End()-end))
	_, err := s.log.ReadAt(rest, end)
	return rest, err
}

// measureTail is measure for recovery. It takes a record that runs into a misplaced
// sector for damaged, and notes one that is followed by what may be such a sector.
func (s *scanner) measureTail(pos int64) (int64, error) {
	r, size, err := s.next(pos)
	if err != nil || size == 0 {
		return size, err
	}
	if s.suspectRecord = nil; r == nil {
		return size, nil
	}
	rest, err := s.restOfSector(r)
	if err != nil {
		return 0, err
	}
	if misplaced(rest, pos+size, s.log.Room(pos+size)) {
		return 0, fmt.Errorf("record at pos %d: %w: %w", pos, errOverrun, disk.ErrCorrupt)
	}
	if len(bytes.TrimLeft(rest, "\x00")) > 0 {
		s.suspectRecord = append(s.suspectRecord, r...)
	}
	return size, nil
}

// misplaced reports whether b, at pos, is not the start of a frame even if a torn
// write has left any of its bytes zero, and one bit has flipped.
func misplaced(b []byte, pos, room int64) bool {
	for _, want := range record.Outlines(pos, room) {
		wrong := 0
		for i, c := range b[:min(len(b), len(want.Bytes))] {
			wrong += min(bits.OnesCount8(c&want.Mask[i]), bits.OnesCount8((c^want.Bytes[i])&want.Mask[i]))
		}
		if wrong <= 1 {
			return false
		}
	}
	return true
}

// refetchSuspect drops the last record if recovery had reason to doubt its properties,
// and the master has the same record with others. It reports whether it did.
func (s *slave) refetchSuspect(ctx context.Context, g greeting) (bool, error) {
	own := s.suspectRecord
	if own == nil || s.opts.ManualConfirm {
		return false, nil
	}
	pos, size := own.Pos(), int64(len(own))
	if pos+size != s.log.End() || pos < g.start || pos+size > g.end {
		return false, nil
	}
	masters, err := s.askMaster(ctx, s.addr, request{pos: pos, size: size})
	_, properties := own.Tail()
	if err != nil || bytes.Equal(own, masters) || !bytes.HasPrefix(masters, own[:len(own)-len(properties)]) {
		return false, err
	}
	name := fmt.Sprintf("%s/%s-%d.damaged", cutDir, disk.PosName(pos), time.Now().UnixMilli())
	if err := s.writeState(name, own); err != nil {
		return false, err
	}
	s.suspectRecord = nil
	s.opts.Logger.Warn("the last record is damaged, and is fetched again", "pos", pos, "savedIn", s.statePath(name))
	return true, s.rewind(pos)
}
