package store

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
)

var (
	// ErrCorrupt is wrapped by every error that comes from damaged data.
	ErrCorrupt = errors.New("stored data is damaged")
	// ErrLocked means that the file is already open.
	ErrLocked = errors.New("store is in use by another process")
	// ErrFormat means that the file is not a store, or has an unknown version.
	ErrFormat = errors.New("unknown store format")
	// ErrClosed means that the store was closed.
	ErrClosed = errors.New("store is closed")
)

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// guarded runs code that touches the mapped file. It must never run a caller's function, whose
// own panics would then pass for damage.
func guarded(touch func() error) (err error) {
	// INVARIANT(faults-become-corruption): A bbolt panic or a fault in its map is an error, not a crash.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = corrupt("unreadable page: %v", cause)
		}
	}()
	return touch()
}

// outOfRoom compares text because bbolt flattens the errors that it meets while growing a file.
func outOfRoom(err error) bool {
	return err != nil && slices.ContainsFunc([]error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}, func(full error) bool {
		return strings.HasSuffix(err.Error(), full.Error())
	})
}
