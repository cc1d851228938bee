package dlnodetest_test

import (
	"os"
	"path/filepath"
	"testing"

	"dlnode/dlnodetest"
	"dlnode/internal/tool/client"
)

func TestAGroupWithACLCanBeSetUp(t *testing.T) {
	file := filepath.Join(t.TempDir(), "plain_acl.yml")
	if err := os.WriteFile(file, []byte("accounts: [{accessKey: operator, secretKey: a-secret, admin: true}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	group := dlnodetest.StartGroup(t, "aclEnable=true", "aclFile="+file)
	group.CreateTopic("Orders", 1)
	stranger := client.New(group.NameServers()[0])
	defer stranger.Close()
	if err := stranger.CreateTopic(t.Context(), "Other", 1); err == nil {
		t.Error("a stranger may create a topic")
	}
}
