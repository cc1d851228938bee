package main

import (
	"os"

	"github.com/hashicorp/go-hclog"
)

func nodeLog(id string, level hclog.Level, asJSON bool) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: id, Level: level, Output: os.Stderr, JSONFormat: asJSON})
}

// A jsonError ends a node whose log is JSON, and so is printed as a line of that log.
type jsonError struct{ error }

func (e jsonError) Unwrap() error { return e.error }

// log writes it at any --log-level.
func (e jsonError) log() { nodeLog("", hclog.Error, true).Error("exiting", "error", e.Error()) }
