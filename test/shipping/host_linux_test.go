package shipping_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dlnode/internal/base/testutil"
)

// A host is a network namespace with no way out, held by a thread of its own.
// What that thread starts or dials is inside.
type host struct {
	t      *testing.T
	thread int
	calls  chan func()
}

func newHost(t *testing.T) *host {
	need(t, "ip")
	h := &host{t: t, calls: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		for call := range h.calls {
			call()
		}
	}()
	t.Cleanup(func() { close(h.calls) })
	var err error
	if h.do(func() { h.thread, err = unix.Gettid(), unix.Unshare(unix.CLONE_NEWNET) }); err != nil {
		t.Skipf("needs root, for a network namespace: %v", err)
	}
	h.ip("link", "set", "lo", "up")
	return h
}

func (h *host) do(call func()) {
	done := make(chan struct{})
	h.calls <- func() { call(); close(done) }
	<-done
}

func (h *host) output(cmd *exec.Cmd) (out string, err error) {
	h.do(func() { out, err = outputOf(cmd) })
	return out, err
}

func (h *host) ip(args ...string) {
	h.t.Helper()
	_, err := h.output(exec.Command("ip", args...))
	testutil.Must(h.t, err)
}

// newLAN returns a host for each address, all in one /24, and another there for their clients.
func newLAN(t *testing.T, addrs []string) (clients *host, hosts []*host) {
	clients = newHost(t)
	own := net.ParseIP(addrs[0]).To4()
	own[3] = 254
	clients.ip("link", "add", "lan", "up", "type", "bridge")
	clients.ip("address", "add", own.String()+"/24", "dev", "lan")
	for i, addr := range addrs {
		h := newHost(t)
		clients.ip("link", "add", fmt.Sprint("port", i), "up", "master", "lan", "type", "veth", "peer", "name", "eth0", "netns", strconv.Itoa(h.thread))
		h.ip("address", "add", addr+"/24", "dev", "eth0")
		h.ip("link", "set", "eth0", "up")
		hosts = append(hosts, h)
	}
	return clients, hosts
}

// start runs a server until the test ends, and shows its log if that has failed.
func (h *host) start(cmd *exec.Cmd) {
	h.t.Helper()
	var log bytes.Buffer
	if cmd.Stderr = &log; cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	var err error
	h.do(func() { err = cmd.Start() })
	testutil.Must(h.t, err)
	h.t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // it may have been stopped already
		if h.t.Failed() {
			h.t.Logf("%q:\n%s", cmd.Args, log.Bytes()[max(log.Len()-8000, 0):])
		}
	})
}

// transport dials IP addresses from the host.
func (h *host) transport() *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, network, addr string) (conn net.Conn, err error) {
		h.do(func() { conn, err = net.DialTimeout(network, addr, 5*time.Second) })
		return conn, err
	}}
}

// request returns the body of the answer, and fails unless that is a success.
func request(transport *http.Transport, req *http.Request) ([]byte, error) {
	resp, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Do(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %s: %s", req.URL, resp.Status, body)
	}
	return body, errors.Join(err, resp.Body.Close())
}
