package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"dlnode/internal/base/wait"
	"dlnode/internal/server/remoting"
	"dlnode/internal/tool/client"
	"dlnode/store"
)

const (
	progressPeriod = 250 * time.Millisecond
	// absentAfter is how long member add waits for a newcomer that does not answer.
	absentAfter = 3 * time.Second
)

func memberCommand() *cli.Command {
	return family("member", "list, add and remove the members of a group",
		&cli.Command{
			Name: "list", Usage: "list the members, and how far each has got",
			UsageText: examples("dlnode member list", "dlnode member list --server 10.0.0.1:10911 --json"),
			Flags:     clientFlags(), Action: onNode(showMembers),
		},
		&cli.Command{
			Name: "add", Usage: "add a node and follow it as it catches up, or give a member a new address", ArgsUsage: "ID-HOST:PORT",
			UsageText: examples(
				"dlnode member add --server 10.0.0.1:10911 n3-10.0.0.4:40911",
				"dlnode member add --no-wait n3-10.0.0.4:40911",
			),
			Flags:  clientFlags(&cli.BoolFlag{Name: "no-wait", Usage: "do not wait for it to catch up", DisableDefaultText: true}),
			Action: addMember,
		},
		&cli.Command{
			Name: "remove", Usage: "remove a member, which then stops", ArgsUsage: "ID",
			UsageText: examples("dlnode member remove --server 10.0.0.1:10911 n2"),
			Flags:     clientFlags(), Action: onNode(removeMember),
		},
	)
}

func showMembers(ctx context.Context, c *cli.Context, node *client.Client) error {
	members, err := node.Members(ctx)
	if err != nil {
		return err
	}
	return printRows(c, members, "ID\tROLE\tSTATE\tPEER\tCLIENT\tLAG\tPROGRESS", func(m remoting.MemberState) []any {
		return []any{m.ID, m.Role, memberCondition(m), m.PeerAddr, m.ClientAddr, m.Lag, fmt.Sprint(m.Progress, "%")}
	})
}

func memberCondition(m remoting.MemberState) string {
	switch {
	case !m.Reachable:
		return "unreachable"
	case m.DiskStalled:
		return "disk-stalled"
	case !m.Voting:
		return "catching-up"
	}
	return "voting"
}

func addMember(c *cli.Context) error {
	if c.NArg() != 1 {
		return usagef("add takes one argument, after its flags: the node as in --peers, such as n3-10.0.0.4:40911")
	}
	peers, err := store.ParsePeers(c.Args().First())
	if err != nil {
		return usageError{err}
	}
	if len(peers) > 1 {
		return usagef("add takes one node at a time, but got %d", len(peers))
	}
	ctx, node, done := connect(c)
	defer done()
	if err := node.AddMember(ctx, peers[0].ID, peers[0].Addr); err != nil {
		return err
	}
	if !c.Bool("no-wait") {
		if err := followLearner(c, node, peers[0]); err != nil {
			return fmt.Errorf("%s is added, and becomes a voter once it has caught up; following it failed: %w", peers[0].ID, err)
		}
	}
	ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
	defer cancel()
	return showMembers(ctx, c, node)
}

// followLearner reports progress for as long as the node is a learner and answers.
func followLearner(c *cli.Context, node *client.Client, p store.Peer) error {
	bar := progress(c, p.ID+" catching up", 0)
	defer bar.end()
	shown, farthest := -1, int64(0)
	for seen := time.Now(); ; {
		ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
		members, err := node.Members(ctx)
		if cancel(); err != nil {
			return err
		}
		i := slices.IndexFunc(members, func(m remoting.MemberState) bool { return m.ID == p.ID })
		if i < 0 {
			return fmt.Errorf("%s has been removed again", p.ID)
		}
		m := members[i]
		if farthest = max(farthest, m.Lag); m.Reachable && m.Progress != shown && !bar.shown {
			shown = m.Progress
			fmt.Fprintf(os.Stderr, "dlnode: %s has %d%% of the log, and %d bytes to go\n", p.ID, m.Progress, m.Lag)
		} else if m.Reachable {
			bar.set(farthest-m.Lag, farthest)
		}
		switch {
		case m.Role != "learner":
			return nil
		case m.Reachable:
			seen = time.Now()
		case time.Since(seen) > absentAfter:
			bar.end()
			fmt.Fprintf(os.Stderr, "dlnode: %s is a learner, but does not answer at %s as one of this group. Start it on an empty store, "+
				"with --join and --peers that list it and the members. It becomes a voter once it has caught up.\n", p.ID, p.Addr)
			return nil
		}
		if !wait.Sleep(c.Context, progressPeriod) {
			return c.Err()
		}
	}
}

func removeMember(ctx context.Context, c *cli.Context, node *client.Client) error {
	if c.NArg() != 1 {
		return usagef("remove takes one argument, after its flags: the member's id")
	}
	if err := node.RemoveMember(ctx, c.Args().First()); err != nil {
		return err
	}
	return printResult(c, map[string]string{"removed": c.Args().First()}, "removed %s", text(c.Args().First()))
}

func transferCommand() *cli.Command {
	return &cli.Command{
		Name: "transfer-leader", Usage: "make a member the leader, or without an id any other than the present one", ArgsUsage: "[ID]",
		UsageText: examples("dlnode transfer-leader", "dlnode transfer-leader --server 10.0.0.1:10911 n1"),
		Flags:     clientFlags(),
		Action: onNode(func(ctx context.Context, c *cli.Context, node *client.Client) error {
			if c.NArg() > 1 {
				return usagef("transfer-leader takes at most one argument, after its flags: the new leader's id")
			}
			if err := node.TransferLeader(ctx, c.Args().First()); err != nil {
				return err
			}
			return showMembers(ctx, c, node)
		}),
	}
}
