package store

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"dlnode/internal/base/disk"
	policy "dlnode/internal/storage/retention"
)

// withoutBallast gives the ballast's room to work. A later watchDisks takes it back.
func (s *Store) withoutBallast(work func() error) error {
	r := &s.retention
	r.watchMu.Lock()
	defer r.watchMu.Unlock()
	if err := r.ballast.Release(); err != nil {
		return err
	}
	return work()
}

func (s *Store) measure() (d policy.Disks, err error) {
	allocated := s.log.Allocated()
	d = policy.Disks{LogBytes: allocated - s.log.Start(), Unwritten: allocated - s.log.End(), SegmentSize: s.opts.SegmentSize}
	d.Held = s.fsm.Oldest() < s.log.Start()+d.SegmentSize
	d.Root, err = disk.For(s.opts.Dir).Usage(s.opts.Dir)
	for _, dir := range s.log.Dirs() {
		u, dirErr := disk.For(dir).Usage(dir)
		d.Log, err = append(d.Log, u), errors.Join(err, dirErr)
		if d.Unwritten < d.SegmentSize && u.Available < d.SegmentSize && s.spareFits(dir, allocated, u) {
			d.Unwritten += d.SegmentSize
		}
	}
	return d, err
}

// spareFits reports whether the segment at pos is being made in dir, and has its
// room. It uses the disk from the start, but joins the log only when it is synced and warm.
func (s *Store) spareFits(dir string, pos int64, u disk.Usage) bool {
	var size int64
	err := disk.With(filepath.Join(dir, disk.PosName(pos)), disk.ReadOnly, func(f disk.File) (err error) {
		size, err = f.Size()
		return err
	})
	return err == nil && size+u.Available >= s.opts.SegmentSize
}

// crowded reports whether one of several log directories is past the mark for forced deletion.
func (s *Store) crowded(dir string) bool {
	u, err := disk.For(dir).Usage(dir)
	p := s.opts.Retention.marks().Volume(u, s.retention.logBytes.Load())
	return err != nil || p.Force || p.Full
}

// watchDisks measures the disks, and refuses or admits messages accordingly.
// Disks that cannot be measured are under no pressure: nothing is deleted on a
// guess, and the log refuses by itself what it has no room for.
func (s *Store) watchDisks() (p policy.Pressure) {
	r := &s.retention
	r.watchMu.Lock()
	defer r.watchMu.Unlock()
	if d, err := s.measure(); err == nil {
		p = s.opts.Retention.marks().Judge(d)
		r.logBytes.Store(d.LogBytes)
		r.starved.Store(!d.SegmentFits() && d.Unwritten < 2*d.SegmentSize)
	}
	if !p.Full {
		_ = r.ballast.Take() // or else the next time
	}
	r.full.Store(p.Full)
	refusal := s.fullMembers()
	if p.Full {
		refusal = fmt.Errorf("%w: %d%% is in use; messages are refused until there is room", ErrDiskFull, p.Percent)
	}
	heldBy := r.holder
	if began := time.Now(); refusal == nil && !p.Force {
		r.holder, r.holderUntil = "", time.Time{}
	} else if !began.Before(r.holderUntil) {
		r.holder = s.holder()
		r.holderUntil = began.Add(10 * time.Since(began))
	}
	var problem string
	if refusal != nil {
		refusal = fmt.Errorf("%w: %s", refusal, r.holder)
		problem = refusal.Error()
		if r.refusal.Swap(&refusal) == nil || r.holder != heldBy {
			s.opts.Logger.Warn("out of disk space", "error", refusal)
		}
	} else {
		if p.Force {
			problem = fmt.Sprintf("%d%% is in use: %s", p.Percent, r.holder)
		}
		if r.refusal.Swap(nil) != nil {
			s.opts.Logger.Info("the disk has room again", "disk_percent", p.Percent)
		}
	}
	r.problem.Store(&problem)
	return p
}

// diskProblem is Status.Disk.
func (r *retention) diskProblem() string {
	if problem := r.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// diskFull is what this node tells the other members.
func (s *Store) diskFull() bool { return s.retention.full.Load() }

// fullMembers refuses what the followers have no room for. It would otherwise time out, in doubt.
func (s *Store) fullMembers() error {
	if full, enough := s.mode.FullVoters(); len(full) > 0 && !enough {
		return fmt.Errorf("%w on %s: messages are refused until a majority has room", ErrDiskFull, strings.Join(full, ", "))
	}
	return nil
}

// yieldIfFull hands over to a member with room, if the group could then take
// messages. When it could not, a new leader would only cost an election.
func (s *Store) yieldIfFull() {
	if _, enough := s.mode.FullVoters(); !s.diskFull() || !enough {
		return
	}
	if err := s.mode.Handover(s.ctx); err != nil && s.ctx.Err() == nil {
		s.opts.Logger.Warn("the disk is full, and another member could not take over", "error", err)
	}
}

// groupNeedsBallast reports whether a group is out of space, and this member out
// of its last bytes. It must still store what the leader had appended before it
// began to refuse: until a majority has, no leader can commit, and a member
// that restarts serves nothing past its checkpoint.
func (s *Store) groupNeedsBallast() bool {
	if !s.diskFull() {
		return false
	}
	_, enough := s.mode.FullVoters()
	d, err := s.measure()
	s.retention.watchMu.Lock()
	defer s.retention.watchMu.Unlock()
	return !enough && err == nil && d.Root.Available < s.retention.ballast.Size() && s.retention.ballast.Held()
}

// diskInfo adds the disks' and retention's part to the runtime info.
func (s *Store) diskInfo(info map[string]string) {
	r := &s.retention
	if d, err := s.measure(); err == nil {
		ratio := func(r float64) string { return strconv.FormatFloat(r, 'f', 4, 64) }
		best := math.Inf(1)
		for i, dir := range s.log.Dirs() {
			best, info["commitLogDiskRatio_"+dir] = min(best, d.Log[i].Ratio()), ratio(d.Log[i].Ratio())
		}
		var total, free int64
		for _, volume := range slices.Compact(slices.Clone(d.Log)) { // directories on one volume have equal figures
			total, free = total+volume.Used+volume.Available, free+volume.Available
		}
		info["commitLogDirCapacity"] = fmt.Sprintf("Total : %s, Free : %s.", binarySize(total), binarySize(free))
		info["commitLogDiskRatio"], info["consumeQueueDiskRatio"] = ratio(best), ratio(d.Root.Ratio())
	}
	info["diskFull"] = strconv.FormatBool(s.diskFull())
	for key, count := range map[string]*atomic.Int64{
		"expiredSegmentsDeleted": &r.expired, "forcedSegmentsDeleted": &r.forced,
		"forcedMessagesDeleted": &r.forcedMessages, "forcedUnreadMessagesDeleted": &r.lost,
	} {
		info[key] = strconv.FormatInt(count.Load(), 10)
	}
}
