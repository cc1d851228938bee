package main

import (
	"runtime"

	"github.com/urfave/cli/v2"

	"dlnode/internal/base/version"
)

func versionCommand() *cli.Command {
	return &cli.Command{
		Name: "version", Usage: "say which build this is", UsageText: examples("dlnode version", "dlnode version --json"),
		Flags: []cli.Flag{jsonFlag()}, Action: printVersion,
	}
}

func init() {
	cli.VersionPrinter = func(c *cli.Context) { _ = printVersion(c) } // the library takes no error
	cli.VersionFlag = &cli.BoolFlag{Name: "version", Usage: "say which build this is", DisableDefaultText: true}
}

func printVersion(c *cli.Context) error {
	v := map[string]string{"version": version.Version(), "commit": version.Commit(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH}
	return printResult(c, v, "dlnode %s (commit %.12s, %s, %s)", v["version"], v["commit"], v["go"], v["platform"])
}
