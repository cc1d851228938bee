//go:build !linux

package faults

import (
	"errors"
	"os"
	"os/exec"
)

func startUnshared(*exec.Cmd) error          { return errors.ErrUnsupported }
func mountTmpfs(string, int64) error         { return errors.ErrUnsupported }
func resizeTmpfs(string, int64) error        { return errors.ErrUnsupported }
func unmount(string) error                   { return errors.ErrUnsupported }
func writeBack(*os.File, int64, int64) error { return errors.ErrUnsupported }
func allocate(*os.File, int64, int64) error  { return errors.ErrUnsupported }

// RaiseLoopback brings up lo, which a new network namespace has down.
func RaiseLoopback() error { return errors.ErrUnsupported }
