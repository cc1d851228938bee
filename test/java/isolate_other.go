//go:build !linux

package java

import (
	"errors"
	"syscall"
)

var errNoNamespaces = errors.New("only Linux has network namespaces")

func endsWithParent() *syscall.SysProcAttr { return nil }
func isolated() *syscall.SysProcAttr       { return nil }
func canIsolate() error                    { return errNoNamespaces }
