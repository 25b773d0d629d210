package store

import (
	"errors"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

var (
	// ErrCorrupt is wrapped by every error that comes from damaged data.
	ErrCorrupt = segment.ErrCorrupt
	// ErrLocked means that the store is already open.
	ErrLocked = segment.ErrLocked
	// ErrRevoked ends an old view that holds space which a nearly full disk needs.
	ErrRevoked = segment.ErrRevoked
	// ErrFormat means that the folder is not a store, or has an unknown version.
	ErrFormat = errors.New("unknown store format")
	// ErrClosed means that the store was closed.
	ErrClosed = errors.New("store is closed")
)

func corrupt(format string, args ...any) error { return segment.Corrupt(format, args...) }
