package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"dlnode/internal/backup"
	"dlnode/internal/config"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name:  "backup",
		Usage: "copy what a running node has committed into a directory, or add what is new to the backup there",
		UsageText: examples(
			"dlnode backup --server 10.0.0.2:10911 --to /backups/orders",
			"dlnode backup --server 10.0.0.3:10911 --to /backups/orders --rate 50000000",
		),
		Description: "Ask a follower or a slave, to spare the leader. Check a backup with: dlnode verify --backup DIR",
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
	return fmt.Sprintf("mode=%s minOffset=%d maxOffset=%d taken=%s", s.Mode, s.MinOffset, s.MaxOffset, s.Taken.Format(timeFormat))
}

func verifyBackup(c *cli.Context) error {
	if err := required(c, "backup"); err != nil {
		return err
	}
	bar := progress(c, "verifying", 0)
	s, err := backup.Verify(c.Context, c.String("backup"), bar.set)
	if bar.end(); err != nil {
		return err
	}
	return printResult(c, s, "sound backup: %s", describeBackup(s))
}

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name:  "restore",
		Usage: "make a new store from a backup",
		UsageText: examples(
			"dlnode restore --from /backups/orders --store /var/lib/dlnode --peers 'n0-10.0.0.1:40911;n1-10.0.0.2:40911;n2-10.0.0.3:40911' --id n0",
			"dlnode restore --from /backups/orders -c broker.conf",
		),
		Description: "Give it the flags or the file that the node will start with. For a group, restore on one member only: the others start empty, and copy from it.",
		Flags:       append(append([]cli.Flag{&cli.StringFlag{Name: "from", Usage: "the backup's `DIR`"}}, fromEnv(settingFlags()...)...), jsonFlag()),
		Action:      runRestore,
	}
}

func runRestore(c *cli.Context) error {
	if err := required(c, "from"); err != nil {
		return err
	}
	cfg, err := config.Load(nodeSettings(c))
	if err != nil {
		return usageError{err}
	}
	bar := progress(c, "restoring", 0)
	s, err := backup.Restore(c.Context, c.String("from"), cfg.Store, bar.set)
	if bar.end(); err != nil {
		return err
	}
	next := "start the node with the same settings"
	if cfg.Store.SegmentSize == 0 && s.SegmentSize != 1<<30 {
		next += fmt.Sprintf(" and mappedFileSizeCommitLog=%d", s.SegmentSize)
	}
	if len(cfg.Store.Peers) > 1 {
		next += ", and the other members likewise on empty stores"
	}
	return printResult(c, s, "restored: %s\nnext: %s", describeBackup(s), next)
}
