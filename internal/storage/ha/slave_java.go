package ha

import (
	"context"
	"errors"
	"fmt"
)

// followJava follows a master that does not greet. l streams from its last segment.
func (s *slave) followJava(ctx context.Context, l *link, lastSegment int64) error {
	if lastSegment < 0 || lastSegment%s.log.SegmentSize() != 0 {
		return fmt.Errorf("the master starts at pos %d, which is no segment's start: is it an HA port, and is its mappedFileSizeCommitLog %d?",
			lastSegment, s.log.SegmentSize())
	}
	if err := s.MarkForeign(); err != nil {
		return err
	}
	if !s.intake.empty() && lastSegment <= s.intake.overlapStart() {
		return s.copyLog(ctx, l, lastSegment)
	}
	if s.intake.empty() && lastSegment == 0 {
		if err := s.reseedBare(0); err != nil {
			return err
		}
		return s.copyLog(ctx, l, 0)
	}
	l.close()
	if !s.intake.empty() {
		if err := s.copyFromJava(ctx, s.intake.overlapStart()); !errors.Is(err, errNothingThere) {
			return err
		}
		if err := s.checkReplica(); err != nil {
			return err
		}
	}
	// A Java master does not say where its log starts, so ask for each segment in turn.
	start := lastSegment
	for ; start > 0; start -= s.log.SegmentSize() {
		probe, _, err := s.seek(ctx, start-s.log.SegmentSize())
		if errors.Is(err, errNothingThere) {
			break
		} else if err != nil {
			return err
		}
		probe.close()
	}
	if err := s.reseedBare(start); err != nil {
		return err
	}
	return s.copyFromJava(ctx, start)
}

// seek opens a link on which a Java master has sent data from pos on. A report
// of 0 means something else, so for that position it asks for the next.
func (s *slave) seek(ctx context.Context, pos int64) (l *link, from int64, err error) {
	from = max(pos, 1)
	if l, err = s.dial(ctx, s.addr, from); err != nil {
		return nil, 0, err
	}
	if _, err := l.nextData(from); err != nil {
		l.close()
		return nil, 0, err
	}
	l.unread = true
	return l, from, nil
}

func (s *slave) copyFromJava(ctx context.Context, pos int64) error {
	l, from, err := s.seek(ctx, pos)
	if err != nil {
		return err
	}
	defer l.close()
	if s.intake.empty() && from > pos {
		s.intake.add([]byte{0}) // the top byte of the first record's size, which is checked with the rest
	}
	return s.copyLog(ctx, l, from)
}

// checkStream asks a Java master that sends only heartbeats for its last
// segment. It sends them too once it has deleted the segment that it was streaming.
func (s *slave) checkStream(ctx context.Context) error {
	l, err := s.dial(ctx, s.addr, 0)
	if err != nil {
		return err
	}
	defer l.close()
	f, err := l.next()
	if err == nil && f.pos > s.intake.pos {
		err = fmt.Errorf("the master sends nothing from pos %d on, though its log has passed %d", s.intake.pos, f.pos)
	}
	return err
}
