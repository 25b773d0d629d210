package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/keyload/keyload/internal/memfault"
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

// guarded runs code that touches the mapped file.
func guarded(touch func() error) error { return memfault.Guard(ErrCorrupt, touch) }

// outOfSpace compares text because bbolt flattens the errors that it meets while growing a file.
func outOfSpace(err error) bool {
	return err != nil && slices.ContainsFunc([]error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}, func(full error) bool {
		return strings.HasSuffix(err.Error(), full.Error())
	})
}
