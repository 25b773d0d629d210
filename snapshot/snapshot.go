// Package snapshot writes and reads the cut: the logical content of a store.
package snapshot

import (
	"errors"
	"io"

	"github.com/keyload/keyload/internal/store"
)

var (
	// ErrTruncated means that the stream ends early.
	ErrTruncated = errors.New("snapshot is cut short")
	// ErrDamaged means that the stream fails a check.
	ErrDamaged = errors.New("snapshot is damaged")
	// ErrTrailing means that more bytes follow the end.
	ErrTrailing = errors.New("snapshot has extra bytes after its end")
	// ErrFormat means that the stream is no snapshot, or has an unknown version.
	ErrFormat = errors.New("unknown snapshot format")
)

// Info describes a snapshot.
type Info struct {
	Mark          store.Mark
	Records, Keys uint64
	Bytes         int64 // Size of the stream.
}

func Write(w io.Writer, v *store.View) (Info, error) { return Info{}, errors.ErrUnsupported }
func Restore(r io.Reader, path string) (Info, error) { return Info{}, errors.ErrUnsupported }
func Verify(r io.Reader, table func(key, value []byte) error) (Info, error) {
	return Info{}, errors.ErrUnsupported
}
func Peek(r io.Reader) (store.Mark, error)   { return store.Mark{}, errors.ErrUnsupported }
func Digest(v *store.View) ([32]byte, error) { return [32]byte{}, errors.ErrUnsupported }
