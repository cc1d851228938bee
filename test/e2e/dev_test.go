// Package e2e tests dlnode as a new user meets it: `go run ./cmd/dlnode dev`,
// and RocketMQ's own Go client, unchanged.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"dlnode/internal/base/testutil"
	"dlnode/test/cluster"
)

// patience covers a first build, and a stock consumer's wait for its next route.
const patience = 3 * time.Minute

func await(t *testing.T, done func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		err := done()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}

// A terminal is `go run ./cmd/dlnode dev` in a process group of its own, as a
// shell would start it.
type terminal struct {
	*testing.T
	cmd    *exec.Cmd
	ended  chan struct{}
	output string // a file
	addr   string
	dir    string // dev's temporary directory
	pids   []int  // the nodes
}

func startDev(t *testing.T) *terminal {
	root, err := cluster.Root()
	testutil.Must(t, err)
	scratch := t.TempDir()
	term := &terminal{T: t, ended: make(chan struct{}), output: filepath.Join(scratch, "output")}
	out, err := os.Create(term.output)
	testutil.Must(t, err)
	term.cmd = exec.Command("go", "run", "./cmd/dlnode", "dev", "--listen", "127.0.0.1:0")
	term.cmd.Dir, term.cmd.Stdout, term.cmd.Stderr = root, out, out
	term.cmd.Env = append(os.Environ(), "TMPDIR="+scratch)
	term.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testutil.Must(t, errors.Join(term.cmd.Start(), out.Close()))
	go func() {
		_ = term.cmd.Wait()
		close(term.ended)
	}()
	t.Cleanup(func() {
		if t.Failed() {
			_ = syscall.Kill(-term.cmd.Process.Pid, syscall.SIGINT)
			t.Logf("dev printed:\n%s", term.printed())
		}
		<-term.ended
	})

	term.addr = term.expect(`^Ready: .* (\S+)$`)
	term.dir = term.expect(`^Stores and logs are in (\S+)`)
	for i := range 3 {
		term.pids = append(term.pids, term.expectPid(fmt.Sprintf(`^n%d +\w+ +pid (\d+)`, i)))
	}
	return term
}

func (term *terminal) printed() string {
	data, err := os.ReadFile(term.output)
	testutil.Must(term.T, err)
	return string(data)
}

// expect waits for dev to print a match, and returns the last one's group.
func (term *terminal) expect(pattern string) (group string) {
	term.Helper()
	await(term.T, func() error {
		if all := regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(term.printed(), -1); all != nil {
			group = all[len(all)-1][1]
			return nil
		}
		select {
		case <-term.ended:
			term.Fatalf("dev ended without printing %s", pattern)
		default:
		}
		return fmt.Errorf("dev has not printed %s", pattern)
	})
	return group
}

func (term *terminal) expectPid(pattern string) int {
	term.Helper()
	pid, err := strconv.Atoi(term.expect(pattern))
	testutil.Must(term.T, err)
	return pid
}

// expectNothingLeft waits for dev's last act, the removal of its directory. No
// node may outlast that.
func (term *terminal) expectNothingLeft() {
	term.Helper()
	await(term.T, func() error {
		if _, err := os.Stat(term.dir); !errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%s is still there", term.dir)
		}
		return nil
	})
	for _, pid := range term.pids {
		if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
			term.Errorf("node process %d is still there", pid)
		}
	}
}

// A ledger maps message bodies to their places.
type ledger struct {
	mu     sync.Mutex
	places map[string]map[place]bool // a retry may store a message twice
}

type place struct {
	queue  int
	offset int64
}

func (l *ledger) add(body string, p place) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.places == nil {
		l.places = map[string]map[place]bool{}
	}
	if l.places[body] == nil {
		l.places[body] = map[place]bool{}
	}
	l.places[body][p] = true
}

func (l *ledger) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.places)
}

// covers returns an error unless l has everything that other has.
func (l *ledger) covers(other *ledger) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	other.mu.Lock()
	defer other.mu.Unlock()
	for body, places := range other.places {
		for p := range places {
			if !l.places[body][p] {
				return fmt.Errorf("%q was acked at %+v, and consumed at %+v", body, p, l.places[body])
			}
		}
	}
	return nil
}

func (l *ledger) awaitMore(t *testing.T, more int) {
	t.Helper()
	goal := l.size() + more
	await(t, func() error {
		if size := l.size(); size < goal {
			return fmt.Errorf("%d messages, want %d", size, goal)
		}
		return nil
	})
}

func TestStockClientLosesNothingWhenTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	rlog.SetLogLevel("fatal")
	term := startDev(t)
	nameServer := primitive.NewPassthroughResolver([]string{term.addr})

	p, err := rocketmq.NewProducer(producer.WithNsResolver(nameServer), producer.WithInstanceName("producer"))
	testutil.Must(t, err)
	testutil.Must(t, p.Start())
	var acked, consumed ledger
	var senders sync.WaitGroup
	sending, stopSending := context.WithCancel(t.Context())
	defer senders.Wait()
	defer stopSending()
	for sender := range 8 {
		senders.Go(func() {
			tick := time.NewTicker(5 * time.Millisecond)
			defer tick.Stop()
			for seq := 0; sending.Err() == nil; seq++ {
				body := fmt.Sprintf("sender %d, message %d", sender, seq)
				// Whatever comes back without an error, an application takes for an ack.
				if result, err := p.SendSync(t.Context(), primitive.NewMessage("orders", []byte(body))); err == nil {
					acked.add(body, place{result.MessageQueue.QueueId, result.QueueOffset})
				}
				<-tick.C
			}
		})
	}
	acked.awaitMore(t, 100)

	c, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(nameServer), consumer.WithInstance("consumer"),
		consumer.WithGroupName("billing"), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	testutil.Must(t, err)
	testutil.Must(t, c.Subscribe("orders", consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, m := range messages {
			consumed.add(string(m.Body), place{m.Queue.QueueId, m.QueueOffset})
		}
		return consumer.ConsumeSuccess, nil
	}))
	testutil.Must(t, c.Start())
	consumed.awaitMore(t, 500)

	testutil.Must(t, syscall.Kill(term.expectPid(`leader,? +pid (\d+)`), syscall.SIGKILL))
	term.expect(`^(n\d) ended \(signal: killed\)`)
	acked.awaitMore(t, 1000)
	stopSending()
	senders.Wait()
	await(t, func() error { return consumed.covers(&acked) })
	t.Logf("%d acked, %d consumed", acked.size(), consumed.size())
	testutil.Must(t, errors.Join(p.Shutdown(), c.Shutdown()))

	testutil.Must(t, syscall.Kill(-term.cmd.Process.Pid, syscall.SIGINT)) // Ctrl-C reaches the whole group
	term.expectNothingLeft()
	term.expect(`^(Stopped\.)\n\z`)
}

func TestKillingGoRunStopsTheGroup(t *testing.T) {
	if _, err := os.Stat("/proc/self/comm"); err != nil {
		t.Skip("dev recognises its parent through Linux's /proc")
	}
	t.Parallel()
	term := startDev(t)
	testutil.Must(t, term.cmd.Process.Kill())
	term.expectNothingLeft()
}
