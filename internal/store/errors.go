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
	// ErrRevoked ends an old view that keeps space from a low disk, or is not being read and keeps erased bytes.
	ErrRevoked = segment.ErrRevoked
	// ErrFormat means that the folder is not a store, or has an unknown version.
	ErrFormat = errors.New("unknown store format")
	errInUse  = errors.New("a backup or a snapshot that began earlier is still being read; compact again when it has ended")
	// ErrClosed means that the store was closed.
	ErrClosed = errors.New("store is closed")
)

func corrupt(format string, args ...any) error { return segment.Corrupt(format, args...) }
