package security_test

import (
	"bufio"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"dlnode/internal/base/certs/certstest"
	"dlnode/internal/base/testutil"
)

func TestCLISpeaksACLAndTLS(t *testing.T) {
	t.Parallel()
	ca := certstest.New(t)
	files := ca.Issue(loopback)
	s := plan(t, true, certstest.Source(t, files), slices.Concat(serving(files), certstest.Settings("tls.peer", certstest.New(t).Issue(loopback)),
		[]string{"tls.server.need.client.auth=require", "tls.server.trustCertPath=" + ca.Path})...).start()
	s.sendThrough(s.Nodes[0])
	server := "--server=" + s.Nodes[1].Listen
	env := []string{"DLNODE_TLS_CA=" + ca.Path, "DLNODE_TLS_CERT=" + files.Cert, "DLNODE_TLS_KEY=" + files.Key}
	signed := append(slices.Clone(env), "DLNODE_ACCESS_KEY=operator", "DLNODE_SECRET_KEY=operator"+secretEnd)

	for command, args := range map[string]string{
		"status": "", "send": "--topic Orders body", "consume": "--topic Orders --from first --count 1", "bench": "--count 10",
		"topic list": "", "group list": "",
	} {
		line := slices.Concat(strings.Fields(command), []string{server}, strings.Fields(args))
		_, err := run(s.ctx, signed, line...)
		testutil.Must(t, err)
		_, err = run(s.ctx, env, line...)
		wantError(t, err, "access denied")
	}

	keys := []string{"status", server, "--access-key=shop", "--secret-key=shop" + secretEnd, "--tls-cert", files.Cert, "--tls-key", files.Key}
	for _, flag := range []string{"--tls-ca=" + ca.Path, "--tls-insecure"} {
		_, err := run(s.ctx, nil, append(keys, flag)...)
		testutil.Must(t, err)
	}
	for want, line := range map[string][]string{
		"certificate signed by unknown authority": keys,
		"takes only TLS connections":              keys[:4],
		"exit status 2: dlnode: --access-key and": keys[:3],
		"exit status 2: dlnode: --tls-ca, ":       keys[:6],
	} {
		_, err := run(s.ctx, nil, line...)
		wantError(t, err, want)
	}

	// Whatever command talks to a node has the flags, and its help does not show the secret.
	var talkers int
	listed := regexp.MustCompile(`(?m)^ +([a-z-]+)`)
	for commands := [][]string{nil}; len(commands) > 0; commands = commands[1:] {
		help, err := run(s.ctx, signed, append(slices.Clone(commands[0]), "--help")...)
		testutil.Must(t, err)
		if strings.Contains(help, "--server ADDR") && commands[0] != nil {
			if talkers++; !strings.Contains(help, "--access-key") || !strings.Contains(help, "--tls-ca") || strings.Contains(help, secretEnd) {
				t.Errorf("%q:\n%s", commands[0], help)
			}
		}
		_, list, _ := strings.Cut(help, "COMMANDS:\n")
		list, _, _ = strings.Cut(list, "\n\n")
		for _, m := range listed.FindAllStringSubmatch(list, -1) {
			if m[1] != "help" {
				commands = append(commands, append(slices.Clone(commands[0]), m[1]))
			}
		}
	}
	if talkers < 10 {
		t.Errorf("found only %d commands that talk to a node", talkers)
	}
}

func TestDevGroupWithACLAndTLS(t *testing.T) {
	t.Parallel()
	s := plan(t, true, nil)
	addr := s.Nodes[0].Listen // reserved, and not otherwise used
	cmd := exec.CommandContext(s.ctx, binary, "dev", "--listen", addr, "--store", t.TempDir(),
		"--set", "aclEnable=true", "--set", "aclFile="+s.aclFile, "--set", "tls.server.mode=enforcing", "--set", "tls.test.mode.enable=true")
	out, err := cmd.StdoutPipe()
	testutil.Must(t, err)
	testutil.Must(t, cmd.Start())
	defer func() {
		testutil.Must(t, cmd.Process.Signal(syscall.SIGTERM))
		_ = cmd.Wait() // the end of the test's context may have killed it
	}()
	for lines := bufio.NewScanner(out); !strings.Contains(lines.Text(), addr); {
		if !lines.Scan() {
			t.Fatal("the group did not form")
		}
	}
	s.await(func() error {
		_, err := run(s.ctx, nil, "send", "--server", addr, "--tls-insecure", "--access-key=shop", "--secret-key=shop"+secretEnd, "--topic", topic, "x")
		return err
	})
}
