package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/record"
	"dlnode/internal/base/testutil"
	"dlnode/store"
)

const movePeers = "n0-127.0.0.1:40911;n1-127.0.0.1:40912;n2-127.0.0.1:40913"

// javaStore writes a classic log of 1 KiB messages, each with a key of its own, in 16 queues.
func javaStore(tb testing.TB, messages int) string {
	const segment = 4 << 20
	dir, body := tb.TempDir(), make([]byte, 1024)
	testutil.Must(tb, os.Mkdir(filepath.Join(dir, "commitlog"), 0o700))
	for i, start := 0, int64(0); i < messages; start += segment {
		log := make([]byte, 0, segment)
		for ; i < messages && len(log) < segment-2048; i++ {
			at := len(log)
			log = record.Append(log, &record.Fields{Topic: "T", QueueID: int32(i % 16), Body: body, Properties: fmt.Sprint("UNIQ_KEY\x01", i)})
			record.Record(log[at:]).Stamp(int64(i/16), start+int64(at), time.Now().UnixMilli())
		}
		if i < messages {
			log = append(log, record.Blank(int64(segment-len(log)))...)
		}
		testutil.Must(tb, os.WriteFile(filepath.Join(dir, "commitlog", disk.PosName(start)), log[:segment], 0o600))
	}
	return dir
}

// runWatched runs dlnode, and calls look every millisecond until it ends.
func runWatched(tb testing.TB, look func(*os.Process), args ...string) error {
	var out strings.Builder
	cmd, ended := exec.Command("dlnode", args...), make(chan error, 1)
	cmd.Stdout, cmd.Stderr = &out, &out
	testutil.Must(tb, cmd.Start())
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				return fmt.Errorf("%w: %s", err, &out)
			}
			return nil
		case <-time.After(time.Millisecond):
			look(cmd.Process)
		}
	}
}

func TestKilledMoveLeavesNoStoreAndTheNextSucceeds(t *testing.T) {
	t.Parallel()
	const messages = 8000
	from := javaStore(t, messages)
	for _, args := range [][]string{{"import", "--id", "n0", "--peers", movePeers}, {"export"}} {
		to := filepath.Join(t.TempDir(), "new")
		args = append(args, "--from", from, "--store", to, "--set", "mappedFileSizeCommitLog=131072", "--set", "maxMessageSize=2000", "--set", "maxHashSlotNum=100", "--set", "maxIndexNum=10000")
		for killed := false; !killed; { // a kill that comes after the end shows nothing
			testutil.Must(t, os.RemoveAll(to))
			err := runWatched(t, func(p *os.Process) {
				classic, _ := filepath.Glob(filepath.Join(to, "lock/*/commitlog/0*"))
				if raft, _ := filepath.Glob(filepath.Join(to, "lock/*/dledger-n0/data/0*")); len(classic)+len(raft) > 20 {
					_ = p.Kill() // it may have ended
				}
			}, args...)
			if err != nil && !strings.Contains(err.Error(), "signal: killed") {
				t.Fatal(err)
			}
			barrier, statErr := os.Stat(filepath.Join(to, "lock"))
			killed = statErr == nil && barrier.IsDir()
		}
		s, openErr := store.Open(store.Options{Dir: to})
		if openErr == nil {
			_ = s.Close()
		}
		_, verifyErr := store.Verify(t.Context(), to)
		againErr := runWatched(t, func(*os.Process) {}, "export", "--from", to, "--store", t.TempDir())
		if openErr == nil || verifyErr == nil || againErr == nil {
			t.Fatalf("after a killed %s, a start gives %v, verify %v, and an export %v", args[0], openErr, verifyErr, againErr)
		}
		testutil.Must(t, runWatched(t, func(*os.Process) {}, args...))
		if report, err := store.Verify(t.Context(), to); err != nil || report.Messages != messages {
			t.Fatalf("after the second %s: %+v, %v", args[0], report, err)
		}
		from = to
	}
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// BenchmarkMove imports a Java broker's store into a group's member, and exports that, at two sizes.
func BenchmarkMove(b *testing.B) {
	for _, messages := range []int{200_000, 2_000_000} {
		from := javaStore(b, messages)
		for _, args := range [][]string{{"import", "--id", "n0", "--peers", movePeers}, {"export"}} {
			to := filepath.Join(b.TempDir(), "new")
			b.Run(fmt.Sprintf("%s/messages=%d", args[0], messages), func(b *testing.B) {
				peak := 0
				for b.Loop() {
					b.StopTimer()
					testutil.Must(b, os.RemoveAll(to))
					b.StartTimer()
					// The figure in a child's rusage is at least its parent's.
					testutil.Must(b, runWatched(b, func(p *os.Process) {
						status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid)) // it may have ended
						if match := peakMemory.FindSubmatch(status); match != nil {
							kB, _ := strconv.Atoi(string(match[1]))
							peak = max(peak, kB)
						}
					}, append(args, "--from", from, "--store", to)...))
				}
				b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/op")
				b.ReportMetric(float64(peak)/1024, "peak-MiB")
			})
			testutil.Must(b, os.RemoveAll(from))
			from = to
		}
		testutil.Must(b, os.RemoveAll(from))
	}
}
