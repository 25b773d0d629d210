package tuning

import (
	"runtime"
	"syscall"
	"time"
)

// TimerSlack is how late the kernel may end a sleep; zero leaves that to it. After each sync of the
// log, the runtime's monitor thread polls every 20 µs, and with no core to spare it interrupts the
// work each time.
func TimerSlack() time.Duration {
	if runtime.NumCPU() > 2 {
		return 0
	}
	return 500 * time.Microsecond
}

func relaxTimers() {
	if slack := TimerSlack(); slack > 0 {
		// Only a hint, which a binary that is built with cgo cannot give.
		_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0)
	}
}
