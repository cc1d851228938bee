package java

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

func endsWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// isolated gives a process its own network. All but root need a user namespace for that.
func isolated() *syscall.SysProcAttr {
	attr := endsWithParent()
	attr.Cloneflags = syscall.CLONE_NEWNET
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

func canIsolate() error {
	cmd := exec.Command("/bin/sh", "-c", ":")
	cmd.SysProcAttr = isolated()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("this user cannot make a network namespace: %w", err)
	}
	return nil
}
