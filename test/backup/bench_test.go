package backup_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"dlnode/store"
)

var smaller = flag.Int("mib", 200, "the smaller size of BenchmarkTenTimesTheData, in MiB")

// BenchmarkTenTimesTheData runs each command as a process, with RocketMQ's file sizes, on keyed messages of 1 KiB.
func BenchmarkTenTimesTheData(b *testing.B) {
	usual := []string{
		"mappedFileSizeCommitLog=1073741824", "maxMessageSize=4194304", "mappedFileSizeConsumeQueue=6000000", "maxHashSlotNum=5000000", "maxIndexNum=20000000",
	}
	for _, s := range []shape{{size: 1}, single} {
		b.Run(map[bool]string{false: "raft", true: "classic"}[s.classic], func(b *testing.B) {
			r, sent := start(b, s, usual...), 0
			r.ctx = b.Context()
			dir, target := newDir(b), plan(b, s, usual...).Nodes[0]
			for _, mib := range []int64{int64(*smaller), 10 * int64(*smaller)} {
				for r.status(r.Nodes[0]).CommittedOffset < mib<<20 {
					batch := make([]store.Message, 400)
					for i := range batch {
						batch[i], sent = keyed(fmt.Sprint("m", sent)), sent+1
					}
					r.send(batch...)
				}
				measure(b, "backup", mib, dir, backupArgs(r.Nodes[0].Listen, dir))
				measure(b, "verify", mib, "", []string{"verify", "--backup", dir})
				measure(b, "restore", mib, target.Store, restoreArgs(dir, target))
			}
		})
	}
}

// measure runs a command that makes output.
func measure(b *testing.B, name string, mib int64, output string, args []string) {
	b.Run(fmt.Sprintf("%s/%dMiB", name, mib), func(b *testing.B) {
		var took time.Duration
		var peaks []int64
		for b.Loop() {
			if err := os.RemoveAll(output); err != nil {
				b.Fatal(err)
			}
			syscall.Sync()
			cmd, began := exec.Command(binary, args...), time.Now()
			if out, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("%v: %s", err, out)
			}
			took, peaks = took+time.Since(began), append(peaks, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		}
		peak := float64(slices.Max(peaks)) / 1024
		if runtime.GOOS == "darwin" { // it counts bytes
			peak /= 1024
		}
		seconds := took.Seconds() / float64(len(peaks))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(seconds, "s")
		b.ReportMetric(float64(mib)/seconds, "MiB/s")
		b.ReportMetric(peak, "peak-MiB")
	})
}
