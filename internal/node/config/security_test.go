package config

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dlnode/internal/base/certs/certstest"
)

func written(t *testing.T, path, text string) string {
	_ = os.MkdirAll(filepath.Dir(path), 0o700) // or else the write fails
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const oneAccount = "accounts: [{accessKey: someone, secretKey: hunter2hunter2}]"

func TestEverySecurityKeyActs(t *testing.T) {
	home, files := t.TempDir(), certstest.New(t).Issue("127.0.0.1")
	aclFile := written(t, filepath.Join(home, "conf", "plain_acl.yml"), oneAccount)
	written(t, filepath.Join(home, "other.yml"), "globalWhiteRemoteAddresses: [10.0.0.1]")
	properties := written(t, filepath.Join(home, "tls.properties"), "tls.server.mode=enforcing\ntls.test.mode.enable=true\ntls.enable=true")
	t.Setenv("ROCKETMQ_HOME", home)
	server, peer, client := certstest.Settings("tls.server", files), certstest.Settings("tls.peer", files), certstest.Settings("tls.client", files)
	hasAccount := func(s *Security) bool { return s.Rules != nil && !s.Rules().KnowsNodes() }
	dialsTLS := func(s *Security) bool { return s.ClientTLS().InsecureSkipVerify && s.ForwardTLS != nil }

	tested := map[string]bool{}
	for _, c := range []struct {
		set   []string
		holds func(*Security) bool
	}{
		{nil, func(s *Security) bool {
			return s.Rules == nil && s.ServerTLS().GetCertificate != nil && !s.RequireTLS && s.PeerTLS == nil && s.ForwardTLS == nil && s.ClientTLS == nil
		}},
		{[]string{"aclEnable=true"}, hasAccount},
		{[]string{"aclEnable=true", "aclFile=" + aclFile, "rocketmqHome=/nowhere"}, hasAccount},
		{[]string{"aclEnable=true", "aclFile=" + home}, func(s *Security) bool { return s.Rules().KnowsNodes() }},
		{[]string{"aclEnable=true", "rocketmqHome=" + home + "/conf", "rocketmq.acl.plain.file=../other.yml"}, func(s *Security) bool { return s.Rules().KnowsNodes() }},
		{[]string{"tls.server.mode=disabled"}, func(s *Security) bool { return s.ServerTLS == nil }},
		{[]string{"tls.server.mode=enforcing", "tls.test.mode.enable=true"}, func(s *Security) bool { return s.RequireTLS && s.ForwardTLS != nil }},
		{[]string{tlsConfigFile + "=" + properties, "tls.enable=false"}, func(s *Security) bool { return s.RequireTLS && s.ClientTLS == nil }},
		{append(server, "tls.server.need.client.auth=optional"), func(s *Security) bool {
			c := s.ServerTLS()
			return len(c.Certificates) == 1 && c.ClientCAs != nil && c.ClientAuth == tls.VerifyClientCertIfGiven && s.ForwardTLS != nil
		}},
		{slices.Concat(peer, server), func(s *Security) bool { return s.PeerTLS().RootCAs != nil && s.ForwardTLS == nil }},
		{[]string{"useTLS=true"}, dialsTLS},
		{[]string{"tlsEnable=true"}, dialsTLS},
		{[]string{"tls.enable=true", "tls.client.authServer=true"}, func(s *Security) bool { return !s.ClientTLS().InsecureSkipVerify }},
		{append(client, "tls.enable=true"), func(s *Security) bool {
			c := s.ClientTLS()
			return len(c.Certificates) == 1 && c.RootCAs != nil && !c.InsecureSkipVerify
		}},
	} {
		if s, err := load(t, Flags{Store: "d", Set: c.set}).LoadSecurity(); err != nil || !c.holds(s) {
			t.Errorf("%q: %v, or it does not act", c.set, err)
		}
		for _, setting := range c.set {
			key, _, _ := strings.Cut(setting, "=")
			tested[key] = true
		}
	}
	for _, k := range securityKeys {
		if !tested[k.name] {
			t.Errorf("%s has no case here", k.name)
		}
	}
}

func TestSecurityThatCannotBeHonouredStopsAStart(t *testing.T) {
	t.Setenv("ROCKETMQ_HOME", "")
	dir, ca := t.TempDir(), certstest.New(t)
	files, another := ca.Issue("127.0.0.1"), certstest.New(t).Issue("127.0.0.1")
	aclFile := "aclFile=" + written(t, filepath.Join(dir, "one.yml"), oneAccount)
	encrypted := written(t, filepath.Join(dir, "key.pem"), "-----BEGIN ENCRYPTED PRIVATE KEY-----\n")
	server, peer := certstest.Settings("tls.server", files)[:2:2], certstest.Settings("tls.peer", files)
	for want, set := range map[string][]string{
		"no ACL file":                           {"aclEnable=true"},
		"absent.yml: no such file":              {"aclEnable=true", "aclFile=" + dir + "/absent.yml"},
		"line 1: want lines of key: value":      {"aclEnable=true", "aclFile=" + files.Key},
		"without aclEnable=true":                {aclFile},
		"add an admin account":                  {"aclEnable=true", aclFile, "brokerRole=SYNC_MASTER"},
		"no ACL 2.0":                            {"authenticationEnabled=true"},
		"TLS needs tls.server.certPath":         {"tls.server.mode=enforcing"},
		"only one is given":                     server[:1],
		"does not match":                        append(server, "tls.server.keyPath="+another.Key),
		"is encrypted":                          append(server, "tls.server.keyPath="+encrypted),
		"reads no encrypted key":                append(server, "tls.server.keyPassword=x"),
		"want a regular file":                   append(server, "tls.server.certPath="+dir),
		"without tls.server.trustCertPath":      append(server, "tls.server.need.client.auth=require"),
		"holds no certificate":                  append(server, "tls.server.need.client.auth=require", "tls.server.trustCertPath="+files.Key),
		"would refuse each other":               append(certstest.Settings("tls.server", files), "tls.server.need.client.auth=require", "brokerRole=SLAVE"),
		"tls.peer.trustCertPath go together":    peer[:2],
		"unknown authority":                     append(slices.Clone(peer), "tls.peer.trustCertPath="+another.Trust),
		"incompatible key usage":                certstest.Settings("tls.peer", ca.Issue("127.0.0.1", x509.ExtKeyUsageServerAuth)),
		"peers dial this node at 127.0.0.1":     certstest.Settings("tls.peer", ca.Issue("127.0.0.9")),
		"tls.ciphers: dlnode knows no such key": {"tls.ciphers=x"},
		"did you mean tls.server.certPath":      {"tlsServerCertPath=x"},
		"tls.config.file: open":                 {tlsConfigFile + "=" + dir + "/absent"},
	} {
		if _, err := Load(saved(t, "storePathRootDir=d\n"+strings.Join(set, "\n"))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", set, err, want)
		}
	}
}

func TestKeysOfUnusedTLSDoNotStopAStart(t *testing.T) {
	const off = "tls.server.mode=disabled\n"
	for text, starts := range map[string]bool{
		off + "tls.server.keyPath=k\ntls.server.keyPassword=x": true,
		"tls.client.keyPath=k\ntls.client.keyPassword=x":       true,
		off + "tls.ciphers=x":                                  true,
		off + "tls.ciphers=x\ntls.enable=true":                 false,
		off + "tls.enabel=true":                                false,
		off + "tls.peer.authority=x":                           false,
	} {
		if _, err := Load(saved(t, "storePathRootDir=d\n"+text)); (err == nil) != starts {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestNoSecretIsShown(t *testing.T) {
	aclFile := written(t, filepath.Join(t.TempDir(), "acl.yml"), strings.Replace(oneAccount, "}", ", hunter2hunter2: 1}", 1))
	const harmless = "initAuthenticationUser={\"password\":\"hunter2\"}\ninnerClientAuthenticationCredentials=hunter2\nsecretKey=hunter2\n"
	for _, more := range []string{"", "tls.server.keyPath=k\ntls.server.keyPassword=hunter2", "tls.server.keyPassword＝hunter2", "tls.server.keyPasword=hunter2"} {
		flags := saved(t, "aclEnable=true\naclFile="+aclFile+"\n"+harmless+more)
		report, _ := Check(flags)
		shown, _ := json.Marshal(report)
		c, err := Load(flags)
		if shown = fmt.Append(shown, err); (err == nil) != (more == "") {
			t.Errorf("%q: %v", more, err)
		} else if err == nil {
			shown = fmt.Append(shown, c.Effective(), c.Remarks)
		}
		if text := string(shown); strings.Contains(text, "hunter2") || !strings.Contains(text, "(hidden)") {
			t.Errorf("%q shows %s", more, shown)
		}
	}
	if _, err := Load(Flags{Store: "d", Set: []string{"tls.server.keyPassword:hunter2"}}); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a --set without its = gives %v", err)
	}
}
