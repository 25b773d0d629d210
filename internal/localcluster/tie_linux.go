package localcluster

import (
	"os/exec"
	"syscall"
)

// startTied starts a process that dies with this one, however this one ends. The child has its own
// process group, so that Ctrl-C reaches only the parent, which decides how its nodes stop.
func startTied(cmd *exec.Cmd) (wait func() error, err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return cmd.Wait, cmd.Start()
}
