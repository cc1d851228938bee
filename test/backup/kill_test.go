package backup_test

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"dlnode/internal/base/testutil"
)

// piece is the most that a file of a backup holds.
const piece = 16 << 20

// stallAfter returns an address that leads to the node, whose answers stop after that many bytes.
func (r *rig) stallAfter(bytes int64, addr string) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	r.t.Cleanup(func() { _ = ln.Close() })
	go func() {
		in, err := ln.Accept()
		if err != nil {
			return
		}
		defer func() { _ = in.Close() }()
		if out, err := net.Dial("tcp", addr); err == nil {
			go func() { _, _ = io.CopyN(in, out, bytes) }()
			_, _ = io.Copy(out, in)
			_ = out.Close()
		}
	}()
	return ln.Addr().String()
}

// killOnce runs a command that cannot finish, and kills it once that many files match the pattern.
func (r *rig) killOnce(files int, pattern string, args []string) {
	r.t.Helper()
	cmd := exec.CommandContext(r.ctx, binary, args...)
	r.must(cmd.Start())
	r.await(func() error {
		if found, err := filepath.Glob(pattern); len(found) < files {
			return errors.Join(err, errors.New("too few files match "+pattern))
		}
		return nil
	})
	r.must(cmd.Process.Kill())
	if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		r.t.Fatalf("%q ended before the kill: %v", args, err)
	}
}

func TestKilledHalfway(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]shape{"group": {size: 1}, "classic": single} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const size = "mappedFileSizeCommitLog=4194304"
			old, dir, fresh := start(t, s, size, "maxMessageSize=1048576"), newDir(t), newDir(t)
			source := old.Nodes[0]
			old.fill("first", segment)
			old.backUp(source, dir)
			first, earlier := old.messages(source), testutil.Tree(t, dir)
			large := keyed("large")
			large.Body = append(large.Body, make([]byte, 1000<<10)...)
			for range 20 {
				old.send(large)
			}

			old.killOnce(1, fresh+"/*.log", backupArgs(old.stallAfter(piece+1<<20, source.Listen), fresh))
			old.wantFailure("no finished backup", "verify", "--backup", fresh)
			old.backUp(source, fresh)
			old.mustRun("verify", "--backup", fresh)

			old.killOnce(2, dir+"/*.log", backupArgs(old.stallAfter(piece+1<<20, source.Listen), dir))
			if testutil.Tree(t, dir)["manifest"] != earlier["manifest"] {
				t.Fatal("the killed run has changed the manifest")
			}
			plan(t, s, size).restore(dir).expectMessages(first)
			if next := old.backUp(source, dir); next.Point != 2 {
				t.Fatalf("the killed run has left a point: %+v", next)
			}

			// Opening a pipe that nobody writes to holds the restore up at the last file.
			pieces, err := filepath.Glob(dir + "/*.log")
			old.must(err)
			last := pieces[len(pieces)-1]
			old.must(errors.Join(os.Rename(last, last+".kept"), syscall.Mkfifo(last, 0o600)))
			r := plan(t, s, size)
			n, segments := r.Nodes[0], "commitlog"
			if !s.classic {
				segments = "dledger-n0/data"
			}
			r.killOnce(3, filepath.Join(n.Store, "lock", "*", segments, "0*"), restoreArgs(dir, n))
			r.wantFailure("did not finish", append(settingsOf(n), "--listen", n.Listen)...)
			r.wantFailure("not a store", "verify", "--store", n.Store)
			r.must(os.Rename(last+".kept", last))
			r.restore(dir).expectMessages(old.messages(source))
		})
	}
}
