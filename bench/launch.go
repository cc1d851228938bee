package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"dlnode/test/cluster"
	"dlnode/test/java"
)

// scratchVariable gives the scratch directory to this program as it runs again
// in Java's network namespace.
const scratchVariable = "DLNODE_BENCH_SCRATCH"

// errReported is a failure that has been printed already.
var errReported = errors.New("failed")

// launch builds the servers and calls run: where Java is needed, in a second
// process whose only network is loopback.
func (b *bench) launch(ctx context.Context, parent string, run func() error) (err error) {
	if b.dir = os.Getenv(scratchVariable); b.dir != "" {
		if err := os.WriteFile(filepath.Join(b.dir, "pid"), []byte(strconv.Itoa(os.Getpid())), 0o600); err != nil {
			return err
		}
		if java.Main(func() int { err = run(); return 0 }, &b.binary) != 0 {
			return errReported
		}
		return err
	}
	if parent, err = filepath.Abs(parent); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(parent, "dlnode-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if b.compare.uses(nats) {
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", filepath.Join(b.dir, "nats-server"), natsModule).CombinedOutput(); err != nil {
			return fmt.Errorf("build nats-server: %w: %s", err, out)
		}
	}
	if b.binary == "" {
		b.binary, err = cluster.Build(b.dir)
	}
	if err != nil {
		return err
	}
	if !b.compare.needsJava() {
		return run()
	}
	if ready, err := java.Prepare(); !ready {
		return errors.Join(err, errors.New("no Java here: choose others with -systems, and leave out the part stock"))
	}
	if err := errors.Join(ctx.Err(), os.Setenv(scratchVariable, b.dir), os.Setenv(cluster.BinaryVariable, b.binary)); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, b.stopSecond)()
	if java.Main(nil, &b.binary) != 0 {
		return errReported
	}
	return nil
}

// stopSecond passes a signal on to the second process.
func (b *bench) stopSecond() {
	_ = retry(context.Background(), func() error {
		text, _ := os.ReadFile(filepath.Join(b.dir, "pid")) // it is written soon after the start
		pid, err := strconv.Atoi(string(text))
		if err == nil {
			_ = syscall.Kill(pid, syscall.SIGTERM) // it may have ended
		}
		return err
	})
}
