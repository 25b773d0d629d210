//go:build !linux

package localcluster

import (
	"errors"
	"os/exec"
	"strconv"
	"syscall"
)

// startTied starts a process that dies with this one, however this one ends. The kernel offers no
// such tie here, so a shell waits on a pipe that only this process holds, and kills the child when
// the pipe closes.
func startTied(cmd *exec.Cmd) (wait func() error, err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	watcher := exec.Command("/bin/sh", "-c", `read _; kill -9 "$0"`, strconv.Itoa(cmd.Process.Pid))
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err = watcher.StdinPipe(); err == nil {
		err = watcher.Start()
	}
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return func() error {
		err := cmd.Wait()
		_ = watcher.Process.Kill()
		_ = watcher.Wait()
		return err
	}, nil
}
