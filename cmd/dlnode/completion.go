package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"dlnode/internal/node/config"
)

// Each script asks the program itself, so none goes out of date. The library's
// own way appends a flag to the line, and after a -- that would run the command.
var completionScripts = map[string]string{
	"bash": `_dlnode() {
    local IFS=$'\n'
    COMPREPLY=($("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null))
    [[ ${COMPREPLY[0]} != *= ]] || compopt -o nospace
}
complete -o default -F _dlnode dlnode`,
	"zsh": `#compdef dlnode
_dlnode() {
    local -a found
    found=(${(f)"$(${(Q)words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if [[ $found[1] == *= ]]; then compadd -S '' -a found
    elif (( $#found )); then compadd -a found
    else _files; fi
}
if [[ $funcstack[1] == _dlnode ]]; then _dlnode "$@"; else compdef _dlnode dlnode; fi`,
	"fish": `function __dlnode_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l found (dlnode __complete $words[2..] "$current" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$current"
    end
end
complete -c dlnode -f -a '(__dlnode_complete)'`,
}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print the script that completes commands and flags in a shell", ArgsUsage: "bash|zsh|fish",
		UsageText: examples(
			"dlnode completion bash > ~/.local/share/bash-completion/completions/dlnode",
			"dlnode completion zsh > ~/.zsh/completions/_dlnode",
			"dlnode completion fish > ~/.config/fish/completions/dlnode.fish",
		),
		Action: func(c *cli.Context) error {
			script, ok := completionScripts[c.Args().First()]
			if !ok || c.NArg() > 1 {
				return usagef("completion takes one argument: bash, zsh or fish")
			}
			_, err := fmt.Println(script)
			return err
		},
	}
}

// completeCommand takes the words after "dlnode", and prints what the last may become.
func completeCommand() *cli.Command {
	return &cli.Command{Name: "__complete", Hidden: true, SkipFlagParsing: true, ArgsUsage: "WORD...", Action: func(c *cli.Context) error {
		words := c.Args().Slice()
		if len(words) == 0 {
			return nil
		}
		last := words[len(words)-1]
		for _, choice := range choices(c.App, words[:len(words)-1], last) {
			if strings.HasPrefix(choice, last) {
				fmt.Println(choice)
			}
		}
		return nil
	}}
}

// flagValues has the flags that take one of a few words, under a command's name if only there.
var flagValues = map[string][]string{
	"log-level": {"trace", "debug", "info", "warn", "error", "off"}, "log-format": {"text", "json"},
	"perm": perms, "consume from": {"first", "last"}, "reset to": {"first", "last"},
}

// choices returns what may follow some words. With none, the shell offers files.
func choices(app *cli.App, words []string, last string) []string {
	command := &cli.Command{Subcommands: app.Commands, Flags: app.Flags}
	for len(words) > 0 && command.Command(words[0]) != nil {
		command, words = command.Command(words[0]), words[1:]
	}
	var previous string
	if len(words) > 0 && strings.HasPrefix(words[len(words)-1], "-") {
		previous = strings.TrimLeft(words[len(words)-1], "-")
	}
	wantsValue := slices.ContainsFunc(command.Flags, func(f cli.Flag) bool {
		return slices.Contains(f.Names(), previous) && f.(cli.DocGenerationFlag).TakesValue()
	})
	switch {
	case slices.Contains(words, "--"):
		return nil
	case wantsValue && previous == "set":
		var keys []string
		for _, key := range config.Keys() {
			keys = append(keys, key.Name+"=")
		}
		return keys
	case wantsValue:
		return slices.Concat(flagValues[previous], flagValues[command.Name+" "+previous])
	case len(words) == 0 && len(command.Subcommands) > 0 && !strings.HasPrefix(last, "-"):
		return commandNames(command.Subcommands)
	case command.Name == "completion":
		return strings.Split(command.ArgsUsage, "|")
	case strings.HasPrefix(last, "-") || last == "" && command.ArgsUsage == "" && !slices.Contains(words, "="): // bash parts --flag=value
		return slices.Compact(slices.Sorted(slices.Values(append(flagNames(command.Flags), "--help"))))
	}
	return nil
}
