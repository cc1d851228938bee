package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"dlnode/internal/base/disk"
	"dlnode/internal/tool/backup"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name:  "backup",
		Usage: "copy what a running node has committed into a directory, or add what is new to the backup there",
		UsageText: examples(
			"dlnode backup --server 10.0.0.2:10911 --to /backups/orders",
			"dlnode backup --server 10.0.0.3:10911 --to /backups/orders --rate 50000000",
		),
		Description: "Ask a follower or a slave, to spare the leader. Check a backup with: dlnode verify --backup DIR\n" +
			"Each run adds a point that can be restored. List them with: dlnode restore --from DIR --list",
		Flags: clientFlags(
			&cli.StringFlag{Name: "to", Usage: "the backup's `DIR`, which is created if missing"},
			&cli.Int64Flag{Name: "rate", Usage: "read at most this many `BYTES` a second", DefaultText: "no limit", Action: positive[int64]("rate")},
		),
		Action: runBackup,
	}
}

func runBackup(c *cli.Context) error {
	if err := required(c, "to"); err != nil {
		return err
	}
	node, bar := newClient(c, c.String("server")), progress(c, "backing up", 0)
	defer node.Close()
	r, err := backup.Take(c.Context, backup.Options{
		Node: node, Dir: c.String("to"), Timeout: c.Duration("timeout"), BytesPerSecond: c.Int64("rate"), Progress: bar.set,
	})
	if bar.end(); err != nil {
		return err
	}
	if !r.Current {
		fmt.Fprintln(os.Stderr, "dlnode: the node is not level with a leader or a master, so the backup may lack the newest messages; see dlnode status")
	}
	kind := "full"
	if r.Incremental {
		kind = "incremental"
	}
	return printResult(c, r, "%s backup: copiedBytes=%d %s", kind, r.Copied, describeBackup(r.Summary))
}

func describeBackup(s backup.Summary) string {
	return fmt.Sprintf("mode=%s minOffset=%d maxOffset=%d taken=%s point=%d", s.Mode, s.MinOffset, s.MaxOffset, cell(s.Taken), s.Point)
}

func verifyBackup(c *cli.Context) error {
	if err := required(c, "backup"); err != nil {
		return err
	}
	bar := progress(c, "verifying", 0)
	s, err := backup.Verify(c.Context, disk.OS, c.String("backup"), bar.set)
	if bar.end(); err != nil {
		return err
	}
	return printResult(c, s, "sound backup: %s", describeBackup(s))
}
