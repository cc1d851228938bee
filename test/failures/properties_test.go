package failures_test

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dlnode/internal/base/disk"
	"dlnode/internal/base/testutil"
	"dlnode/store"
	"dlnode/test/cluster"
)

// Past the checkpoint nothing covers a classic record's properties, so only the next record shows such damage.
func TestDamageThatBeginsInPropertiesIsRepairedWhole(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	c, err := cluster.New(cluster.Options{Binary: binary, Dir: t.TempDir(), Size: 2, Master: "SYNC_MASTER", Set: []string{
		"flushDiskType=SYNC_FLUSH", "flushIntervalConsumeQueue=3600000", "scrubEnable=false",
		"mappedFileSizeCommitLog=1048576", "maxMessageSize=65536", "maxHashSlotNum=100", "maxIndexNum=100",
	}})
	testutil.Must(t, err)
	defer func() { testutil.Must(t, c.Close()) }()
	testutil.Must(t, c.Heal())
	master, err := c.Leader(ctx)
	testutil.Must(t, err)
	testutil.Must(t, master.Client.CreateTopic(ctx, "T", 1))
	note := strings.Repeat("a", 200)
	for range 5 {
		_, err := master.Client.Send(ctx, store.Message{Topic: "T", Body: []byte("body"), Properties: store.Properties("").With("note", note)})
		testutil.Must(t, err)
	}
	sent, _, err := master.Client.Pull(ctx, "T", 0, 0, 0)
	testutil.Must(t, err)
	_, err = c.Settle(ctx)
	testutil.Must(t, errors.Join(err, master.Kill()))
	testutil.Must(t, disk.OS.With(filepath.Join(master.Store, "commitlog", disk.PosName(0)), disk.ReadWrite, func(f disk.File) error {
		_, err := f.WriteAt(bytes.Repeat([]byte("x"), 150), sent[2].Pos-100)
		return err
	}))
	testutil.Must(t, master.Start())
	var served []store.Message
	testutil.Must(t, c.Await(ctx, func() (err error) {
		if served, _, err = master.Client.Pull(ctx, "T", 0, 0, 0); len(served) != len(sent) {
			return errors.Join(errors.New("the master does not serve its queue"), err)
		}
		return nil
	}))
	for i, m := range served {
		if m.Properties != sent[i].Properties {
			t.Fatalf("message %d has the properties %q", i, m.Properties)
		}
	}
	_, err = c.Settle(ctx)
	testutil.Must(t, err)
}
