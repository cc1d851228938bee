package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"dlnode/internal/tool/client"
)

func promoteCommand() *cli.Command {
	return &cli.Command{
		Name:      "promote",
		Usage:     "make a running classic slave the master, and show its status",
		UsageText: examples("dlnode promote --server 10.0.0.2:10911", "dlnode promote --server 10.0.0.2:10911 --sync --force"),
		Flags: clientFlags(
			&cli.BoolFlag{Name: "sync", Usage: "make it a SYNC_MASTER, not an ASYNC_MASTER", DisableDefaultText: true},
			&cli.BoolFlag{Name: "force", Usage: "even if it is still connected to its master", DisableDefaultText: true},
		),
		Action: onNode(func(ctx context.Context, c *cli.Context, node *client.Client) error {
			if err := node.Promote(ctx, c.Bool("sync"), c.Bool("force")); err != nil {
				return err
			}
			fmt.Fprintln(os.Stderr, "dlnode: promoted until it stops: change its brokerRole, and keep the old master from starting as one")
			return showStatus(ctx, c, node)
		}),
	}
}
