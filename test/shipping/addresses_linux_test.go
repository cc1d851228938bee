package shipping_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

// namedOnlyAsPeer returns member i of a group whose files, like RocketMQ's DLedger samples, have no brokerIP1.
func namedOnlyAsPeer(t *testing.T, i int, peers, hostsFile string) member {
	m := member{addr: fmt.Sprint("10.0.0.", i+1), root: filepath.Join(t.TempDir(), "root"), user: 999, argv: []string{"/dlnode", "-c", "/broker.conf"}}
	run(t, release(t), "install", "-D", "dlnode", m.root+"/dlnode")
	testutil.Must(t, os.Chown(m.root, int(m.user), int(m.user)))
	put(t, m.root, "/etc/hosts", hostsFile)
	put(t, m.root, "/broker.conf", fmt.Sprintf("storePathRootDir=/store\nenableDLegerCommitLog=true\ndLegerPeers=%s\ndLegerSelfId=n%d\n", peers, i))
	return m
}

func TestMembersAreReachedAtTheirHostsAmongThePeers(t *testing.T) {
	t.Parallel()
	needRoot(t)
	// n0 has an address, n1 a name, and n2 a name that its own machine maps to loopback, as Debian does.
	const peers, hosts = "n0-10.0.0.1:40911;n1-mq-1:40911;n2-mq-2:40911", "10.0.0.2 mq-1\n10.0.0.3 mq-2\n"
	deploy(t, []member{
		namedOnlyAsPeer(t, 0, peers, hosts),
		namedOnlyAsPeer(t, 1, peers, hosts),
		namedOnlyAsPeer(t, 2, peers, strings.Replace(hosts, "10.0.0.3", "127.0.1.1", 1)),
	})
}

func TestGroupOnOneMachineStaysOnLoopback(t *testing.T) {
	t.Parallel()
	needRoot(t)
	for _, peers := range []string{"n0-localhost:40911", "n0-127.0.1.1:40911", "n0-laptop:40911;n1-laptop:40912;n2-laptop:40913"} {
		m := namedOnlyAsPeer(t, 0, peers, "127.0.1.1 localhost laptop\n")
		_, hosts := newLAN(t, []string{m.addr})
		hosts[0].start(m.command(withSmallFiles(m.argv)...))
		dial := func(ip, port string) error {
			conn, err := hosts[0].transport().DialContext(t.Context(), "tcp", net.JoinHostPort(ip, port))
			if err != nil {
				return err
			}
			return conn.Close()
		}
		for _, port := range []string{"10911", "40911"} {
			if await(t, func() error { return dial("127.0.1.1", port) }); dial(m.addr, port) == nil {
				t.Errorf("with %s, port %s is open to the network", peers, port)
			}
		}
	}
}

func TestLoopbackAddressUnderARemoteNameServerIsWarnedOf(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for nameServer, want := range map[string]bool{"10.0.0.7:9876": true, "127.0.0.1:9876": false} {
		args := withSmallFiles([]string{"--store", t.TempDir(), "--set", "namesrvAddr=" + nameServer, "--stop-on-eof"})
		cmd := exec.Command(filepath.Join(release(t), "dlnode"), args...)
		var log []byte
		var err error
		if h.do(func() { log, err = cmd.CombinedOutput() }); err != nil || strings.Contains(string(log), "set brokerIP1") != want {
			t.Errorf("under %s: %v\n%s", nameServer, err, log)
		}
	}
}
