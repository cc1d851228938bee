package main

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"dlnode/internal/node/config"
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

// given reports whether a flag is on the command line.
func given(c *cli.Context, name string) bool {
	return c.IsSet(name) && !slices.ContainsFunc(c.Command.Flags, func(flag cli.Flag) bool {
		f, ok := flag.(*envFlag)
		return ok && f.taken && f.Names()[0] == name
	})
}

// keyVariables returns those of the environment's entries that set a node's keys.
func keyVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return !strings.HasPrefix(entry, config.EnvPrefix) })
}

// describesNode reports whether flags or variables say anything of a node.
func describesNode(c *cli.Context) bool {
	return len(keyVariables()) > 0 || slices.ContainsFunc(c.LocalFlagNames(), func(name string) bool { return name != "json" })
}

// withEnv tells the settings of a node which of them the environment gave, since a --set wins over those.
func withEnv(c *cli.Context, f config.Flags) config.Flags {
	f.Variables = map[string]string{}
	for _, flag := range c.Command.Flags {
		e, ok := flag.(*envFlag)
		if ok && e.Names()[0] == "config" { // export's settings are the Java broker's, and have no variables
			f.Environment = keyVariables()
		}
		if !ok || !e.taken {
			continue
		}
		if f.Variables["--"+e.Names()[0]] = e.variable(); !e.TakesValue() { // a switch stands for a --set after those given
			f.Set = slices.Concat(f.Set, c.StringSlice("set"))
		}
	}
	return f
}

// forgetNodeEnv keeps what is meant for one node from the processes that this one starts.
func forgetNodeEnv(app *cli.App) error {
	var err error
	for _, flag := range app.Flags {
		if f, ok := flag.(*envFlag); ok {
			err = errors.Join(err, os.Unsetenv(f.variable()))
		}
	}
	for _, entry := range keyVariables() {
		name, _, _ := strings.Cut(entry, "=")
		err = errors.Join(err, os.Unsetenv(name))
	}
	return err
}
