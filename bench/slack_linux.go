package main

import (
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/internal/cli/tuning"
)

// startRelaxed starts a server with the timer slack that keyload gives itself. A process inherits
// that from the thread that starts it.
func startRelaxed(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(tuning.TimerSlack()), 0, 0, 0); err != nil {
		return err
	}
	defer unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) //nolint:errcheck // Zero is the default, and always allowed.
	return cmd.Start()
}
