package security_test

import (
	"slices"
	"testing"

	"dlnode/internal/base/certs/certstest"
	"dlnode/internal/base/testutil"
)

func TestBackupNeedsAnAdminAndSpeaksTLS(t *testing.T) {
	t.Parallel()
	ca := certstest.New(t)
	files := ca.Issue(loopback)
	s := plan(t, true, certstest.Source(t, files), slices.Concat(serving(files), certstest.Settings("tls.peer", files))...).start()
	slave, dir := s.Nodes[1], t.TempDir()
	as := func(account string) error {
		env := []string{"DLNODE_TLS_CA=" + ca.Path, "DLNODE_ACCESS_KEY=" + account, "DLNODE_SECRET_KEY=" + account + secretEnd}
		_, err := run(s.ctx, env, "backup", "--server", slave.Listen, "--to", dir, "--timeout", patience.String())
		return err
	}
	wantError(t, as("shop"), "access denied")
	testutil.Must(t, as("operator"))
	_, err := run(s.ctx, nil, "verify", "--backup", dir)
	testutil.Must(t, err)

	shop := s.client(slave, "shop")
	_, err = shop.ReadLog(s.ctx, 0, 100)
	wantError(t, err, "access denied")
	_, err = shop.ReadBase(s.ctx, 0, 0, 100)
	wantError(t, err, "access denied")
	_, err = slave.Client.ReadLog(s.ctx, 0, 1<<40)
	wantError(t, err, "at most 4194304")
	_, err = slave.Client.ReadBase(s.ctx, 0, -1, 100)
	wantError(t, err, "none below 0")
}
