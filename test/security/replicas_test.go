package security_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/testutil"
	"dlnode/store"
	"dlnode/test/cluster"
)

const unproved = "has not proved to be a node"

// store puts a message in the leader's log, whether or not a slave takes it.
func (s *site) store(leader *cluster.Node, body string) {
	s.t.Helper()
	s.await(func() error {
		_, err := leader.Client.Send(s.ctx, store.Message{Topic: topic, Body: []byte(body)})
		if s.holds(leader, body) {
			return nil
		}
		return errors.Join(errors.New("it is not stored"), err)
	})
}

// holds reports whether a text is in any file of a node's store.
func (s *site) holds(n *cluster.Node, text string) (found bool) {
	testutil.Must(s.t, filepath.WalkDir(n.Store, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			data, _ := os.ReadFile(path) // a segment that is being made may be renamed
			found = found || bytes.Contains(data, []byte(text))
		}
		return nil
	}))
	return found
}

func (s *site) awaitHolds(n *cluster.Node, text string) {
	s.t.Helper()
	s.await(func() error {
		if !s.holds(n, text) {
			return errors.New(n.ID + " lacks " + text + ":\n" + s.log(n))
		}
		return nil
	})
}

// restart starts a node again with more settings.
func (s *site) restart(n *cluster.Node, settings ...string) {
	testutil.Must(s.t, n.Stop())
	n.Set = slices.Concat(n.Set, settings)
	testutil.Must(s.t, n.Start())
}

// otherFile writes a second ACL file, and returns the setting for it.
func (s *site) otherFile(text string) string {
	path := filepath.Join(s.dir, "other_acl.yml")
	testutil.Must(s.t, os.WriteFile(path, []byte(text), 0o600))
	return "aclFile=" + path
}

func TestOnlyAProvedReplicaIsGivenTheLog(t *testing.T) {
	inBothModes(t, func(t *testing.T, classic bool) {
		s := plan(t, classic, nil).start()
		leader, replica := s.leader(), s.follower()
		for _, stranger := range []struct{ setting, advice string }{
			{s.otherFile(strings.Replace(accounts, "operator-hunter2", "guessed-hunter2", 1)), "the same secret key"},
			{"aclEnable=false", "turn ACL on there"},
		} {
			s.restart(replica, stranger.setting)
			s.store(leader, "for nodes only")
			if s.awaitLog(stranger.advice, leader); s.holds(replica, "for nodes only") {
				t.Fatalf("a node with %s was given the log", stranger.setting)
			}
		}
		s.awaitLog(unproved, replica)

		s.writeACL(accounts + "globalWhiteRemoteAddresses: [127.0.0.1]\n")
		s.awaitHolds(replica, "for nodes only")

		// Its connections are open when it loses its place on the whitelist.
		s.writeACL(accounts)
		s.await(func() error {
			if _, err := s.client(leader, "").Status(s.ctx); err == nil {
				return errors.New("the whitelist still holds")
			}
			return nil
		})
		s.store(leader, "after the change")
		refusals := strings.Count(s.log(leader), unproved)
		s.await(func() error {
			if strings.Count(s.log(leader), unproved) == refusals {
				return errors.New("the replica has not been refused again")
			}
			return nil
		})
		if s.holds(replica, "after the change") {
			t.Error("a connection outlives its right to the log")
		}
	})
}

func TestReplicasFollowAChangeOfEverySecret(t *testing.T) {
	inBothModes(t, func(t *testing.T, classic bool) {
		s := plan(t, classic, nil).start()
		s.writeACL("accounts: [{accessKey: successor, secretKey: successor-hunter2, admin: true}]\n")
		s.awaitLog("reloaded the ACL rules", s.Nodes...)
		for _, n := range s.Nodes {
			n.Client = s.client(n, "successor")
		}
		s.store(s.leader(), "under the new secret")
		for _, n := range s.Nodes {
			s.awaitHolds(n, "under the new secret")
		}
	})
}

func TestASlaveTakesNoLogFromAnUnprovedMaster(t *testing.T) {
	t.Parallel()
	s := plan(t, true, nil).start()
	master, slave := s.leader(), s.follower()
	s.restart(master, "aclEnable=false")
	s.store(master, "from a stranger")
	if s.awaitLog("turn ACL on there", slave); s.holds(slave, "from a stranger") {
		t.Error("the slave took it")
	}
}

// A Java master sends no greeting, only frames: here, heartbeats at position 0.
func TestASlaveOfADlnodeRefusesWhatPosesAsAJavaMaster(t *testing.T) {
	t.Parallel()
	s := plan(t, true, nil).start()
	master, slave := s.leader(), s.follower()
	testutil.Must(t, master.Stop())
	ln, err := net.Listen("tcp", master.HAAddr)
	testutil.Must(t, err)
	defer func() { _ = ln.Close() }()
	go func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			_, _ = c.Write(make([]byte, 24))
			_, _ = io.Copy(io.Discard, c)
			_ = c.Close()
		}
	}()
	s.awaitLog(unproved, slave)
}

// A Java slave opens with the position that it wants, and says nothing else of itself.
func TestAJavaSlaveIsLetInByTheWhitelist(t *testing.T) {
	t.Parallel()
	s := plan(t, true, nil).start()
	master := s.leader()
	given := func() error {
		c, err := net.Dial("tcp", master.HAAddr)
		testutil.Must(t, err)
		defer func() { _ = c.Close() }()
		testutil.Must(t, c.SetDeadline(time.Now().Add(patience)))
		_, err = c.Write(make([]byte, 8))
		testutil.Must(t, err)
		_, err = c.Read(make([]byte, 1))
		return err
	}
	began := time.Now()
	for range 100 {
		if err := given(); !errors.Is(err, io.EOF) {
			t.Fatalf("a stranger's read gave %v, want the connection closed", err)
		}
	}
	s.awaitLog("add that address to globalWhiteRemoteAddresses", master)
	if lines := strings.Count(s.log(master), unproved); lines > int(time.Since(began)/time.Second)+2 {
		t.Errorf("%d refusals were logged in %v", lines, time.Since(began))
	}
	s.writeACL(accounts + "globalWhiteRemoteAddresses: [127.0.0.1]\n")
	s.await(given)
}
