package tuning

import (
	"runtime"
	"syscall"
	"time"
)

const timerSlack = 500 * time.Microsecond

// relaxTimers lets the kernel end sleeps a little late. After each sync of the log, the runtime's
// monitor thread polls every 20 µs, and with no core to spare it interrupts the work each time.
func relaxTimers() {
	if runtime.NumCPU() <= 2 {
		// Only a hint, which a binary that is built with cgo cannot give.
		_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
	}
}
