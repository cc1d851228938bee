package main

import (
	"os"
	"strings"

	"github.com/urfave/cli/v2"
)

// An envFlag takes its value from a variable unless the command line gives one.
// The library's own EnvVars would not do: it counts such a flag as given, so a
// node's DLNODE_STORE would stand in the way of every command.
type envFlag struct {
	valueFlag
	taken bool // its value is the variable's
}

type valueFlag interface {
	cli.DocGenerationFlag
	cli.ActionableFlag
	cli.VisibleFlag
}

// fromEnv gives each flag a variable: that of --log-level is DLNODE_LOG_LEVEL.
func fromEnv(flags ...cli.Flag) (wrapped []cli.Flag) {
	for _, f := range flags {
		if _, repeats := f.(*cli.StringSliceFlag); !repeats {
			f = &envFlag{valueFlag: f.(valueFlag)}
		}
		wrapped = append(wrapped, f)
	}
	return wrapped
}

func (f *envFlag) variable() string {
	return "DLNODE_" + strings.ToUpper(strings.ReplaceAll(f.Names()[0], "-", "_"))
}

func (f *envFlag) String() string { return f.valueFlag.String() + " [$" + f.variable() + "]" }

// RunAction checks the value, and says where a bad one came from.
func (f *envFlag) RunAction(c *cli.Context) error {
	err := f.valueFlag.RunAction(c)
	if err != nil && f.taken {
		return usagef("%s: %w", f.variable(), err)
	}
	return err
}

// readEnv fills in the command's flags that were not given. An empty variable is not set.
func readEnv(c *cli.Context) error {
	for _, flag := range c.Command.Flags {
		f, ok := flag.(*envFlag)
		if !ok || c.IsSet(f.Names()[0]) || os.Getenv(f.variable()) == "" {
			continue
		}
		f.taken = true
		if value := os.Getenv(f.variable()); c.Set(f.Names()[0], value) != nil {
			return usagef("%s: %q is no value for --%s; see %s --help", f.variable(), value, f.Names()[0], c.Command.HelpName)
		}
		if err := f.RunAction(c); err != nil {
			return err
		}
	}
	return nil
}
