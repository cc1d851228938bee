package retention

import (
	"testing"

	"dlnode/internal/base/disk"
)

func TestJudge(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	use := func(percent, size int64) disk.Usage {
		return disk.Usage{Used: percent * size, Available: (100 - percent) * size}
	}
	one := func(u disk.Usage, logBytes, segment int64) Disks {
		return Disks{Root: u, Log: []disk.Usage{u}, LogBytes: logBytes, Unwritten: segment, SegmentSize: segment}
	}
	several := func(root disk.Usage, log ...disk.Usage) Disks {
		return Disks{Root: root, Log: log, LogBytes: 80 * mib, Unwritten: mib, SegmentSize: mib}
	}
	starved := func(unwritten int64) Disks {
		d := one(use(70, 30*mib), 2*gib, gib)
		d.Unwritten = unwritten
		return d
	}
	pinned := func(d Disks) Disks {
		d.Pinned = true
		return d
	}
	for name, c := range map[string]struct {
		marks Watermarks
		disks Disks
		want  Pressure
	}{
		"at the first mark":        {Watermarks{}, one(use(75, mib), mib, mib), Pressure{75, false, false, false}},
		"a byte past it":           {Watermarks{}, one(disk.Usage{Used: 75*mib + 1, Available: 25 * mib}, mib, mib), Pressure{76, true, false, false}},
		"a broker's own disk":      {Watermarks{}, one(use(86, 10*gib), 800*gib, gib), Pressure{86, true, true, false}},
		"that disk, fuller":        {Watermarks{}, one(use(91, 10*gib), 800*gib, gib), Pressure{91, true, true, true}},
		"a developer's disk":       {Watermarks{}, one(use(97, 5*gib), 2*gib, gib), Pressure{97, true, false, false}},
		"that disk with marks set": {Watermarks{Force: 85, Full: 90}, one(use(97, 5*gib), 2*gib, gib), Pressure{97, true, true, true}},
		"a small disk":             {Watermarks{}, one(use(91, mib), mib, mib), Pressure{91, true, true, true}},
		"a mark below the first":   {Watermarks{Full: 50}, one(use(51, mib), mib, mib), Pressure{51, true, false, true}},
		"marks of 100":             {Watermarks{100, 100, 100}, one(use(99, mib), mib, mib), Pressure{99, false, false, false}},
		"one log volume has room":  {Watermarks{}, several(use(5, mib), use(99, mib), use(40, mib)), Pressure{40, false, false, false}},
		"the root has none":        {Watermarks{}, several(use(95, mib), use(40, mib)), Pressure{95, true, true, true}},
		"a spare segment is left":  {Watermarks{}, starved(gib), Pressure{70, false, false, false}},
		"no other segment fits":    {Watermarks{}, starved(gib - 1), Pressure{70, true, true, false}},
		"and this one is ending":   {Watermarks{}, starved(mib), Pressure{70, true, true, true}},
		"a delay, and a spare":     {Watermarks{}, pinned(starved(gib + 8*mib)), Pressure{70, false, false, false}},
		"a delay needs the spare":  {Watermarks{}, pinned(starved(gib)), Pressure{70, false, false, true}},
		"a delay, and no spare":    {Watermarks{}, pinned(starved(gib - 1)), Pressure{70, true, true, true}},
	} {
		if got := c.marks.judge(c.disks); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}
