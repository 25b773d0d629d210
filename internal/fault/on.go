//go:build faults

package fault

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// orders is the folder in which a test leaves its orders for this process, each a symbolic link
// whose target is the order's value. A link is written and read whole in one system call, so an
// order holds from the moment it is given, and across restarts.
var orders = os.Getenv("KEYLOAD_FAULT_ORDERS")

func order(name string) (value string, given bool) {
	if orders == "" {
		return "", false
	}
	value, err := os.Readlink(filepath.Join(orders, name))
	return value, err == nil
}

// Point kills the process if the order "crash-NAME" is given, and uses the order up.
func Point(name string) {
	if orders == "" || syscall.Unlink(filepath.Join(orders, "crash-"+name)) != nil {
		return
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {} // The signal may take a moment, in which this goroutine must do no more.
}

// Now reads the wall clock, moved by the duration in the order "clock".
func Now() time.Time {
	value, given := order("clock")
	if !given {
		return time.Now()
	}
	offset, _ := time.ParseDuration(value)
	return time.Now().Round(0).Add(offset)
}

// Route gives the address in the order "route-ADDR", or else addr.
func Route(addr string) string {
	if proxy, given := order("route-" + addr); given {
		return proxy
	}
	return addr
}

// Tune gives the number in the order "tune-NAME", or else value.
func Tune[T ~int | ~int64 | ~uint64](name string, value T) T {
	text, _ := order("tune-" + name)
	if tuned, err := strconv.ParseInt(text, 10, 64); err == nil {
		return T(tuned)
	}
	return value
}

// Poison panics if the order "poison" names the command.
func Poison(commandID string) {
	if id, given := order("poison"); given && id == commandID {
		panic("the command is poisoned")
	}
}
