// Package memfault protects the process from libraries that trust their files.
package memfault

import (
	"fmt"
	"runtime/debug"
)

// Guard turns a panic in touch, or a fault in a mapped file, into an error that wraps damaged. It
// must never run a caller's function, whose own panics would then pass for damage.
func Guard(damaged error, touch func() error) (err error) {
	// INVARIANT(faults-become-corruption): A library's panic or a fault in its map is an error, not a crash.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: unreadable content: %v", damaged, cause)
		}
	}()
	return touch()
}
