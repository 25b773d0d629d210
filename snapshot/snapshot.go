// Package snapshot writes and reads the logical content of a store as of one log entry. Raft's
// installs and backups share this format, which docs/storage.md describes.
package snapshot

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"io"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/store/batch"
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
	AppliedState store.AppliedState
	Bytes        int64 // Of the stream.
}

// Write streams a view, and returns how many bytes it wrote. The same view always gives the same bytes.
func Write(w io.Writer, v *store.View) (int64, error) {
	f := frameWriter{w: bufio.NewWriterSize(w, WriteBytes)}
	if err := f.start(v.Applied()); err != nil {
		return f.bytes, err
	}
	err := v.Export(f.frame)
	if err == nil {
		err = cmp.Or(f.frame(nil), f.w.Flush())
	}
	return f.bytes, err
}

// Restore builds a synced, closed store at a path where there is nothing yet. After an error, it has
// left nothing.
func Restore(r io.Reader, path string) (info Info, err error) {
	err = store.Build(path, func(load func([]byte) error) (store.AppliedState, error) {
		info, err = read(r, load)
		return info.AppliedState, err
	})
	if err != nil {
		return Info{}, err
	}
	return info, nil
}

// OpenScratch opens a store that has a snapshot's content, and no folder: see store.OpenScratch.
func OpenScratch(r io.Reader) (*store.Store, error) {
	return store.BuildScratch(func(load func([]byte) error) (store.AppliedState, error) {
		info, err := read(r, load)
		return info.AppliedState, err
	})
}

// Verify checks every byte, so that a snapshot that verifies also restores. Unless table is nil, it is
// given each key and value in order; they are valid only during the call, and its error ends the check.
func Verify(r io.Reader, table func(key, value []byte) error) (Info, error) {
	var batches batch.Reader
	sink := &tableSink{table: table}
	return read(r, func(content []byte) error { return cmp.Or(batches.Read(content, sink), sink.err) })
}

// tableSink is a batch.Sink that takes only the table.
type tableSink struct {
	table func(key, value []byte) error
	err   error
}

func (s *tableSink) Put(key, value []byte) {
	if s.table != nil && s.err == nil {
		s.err = s.table(key, value)
	}
}

func (*tableSink) Record(uint64, []byte, bool) {}
func (*tableSink) Records(uint64)              {}
func (*tableSink) Link([]byte, uint64, uint64) {}
func (*tableSink) Index(uint64, uint64)        {}

// Digest hashes a view's content, without its applied state. Replicas that applied the same writes have
// the same digest, whenever they checkpointed, compacted or were restored.
func Digest(v *store.View) ([32]byte, error) {
	hash := sha256.New()
	err := v.Export(func(batch []byte) error {
		_, err := hash.Write(batch)
		return err
	})
	if err != nil {
		return [32]byte{}, err
	}
	return [32]byte(hash.Sum(nil)), nil
}

// ReadDigest returns the Digest of the view that a snapshot was written from.
func ReadDigest(r io.Reader) ([32]byte, error) {
	hash := sha256.New()
	_, err := read(r, func(batch []byte) error {
		_, err := hash.Write(batch)
		return err
	})
	return [32]byte(hash.Sum(nil)), err
}

func read(r io.Reader, load func(batch []byte) error) (Info, error) {
	f := &frameReader{r: r}
	applied, err := f.start()
	if err != nil {
		return Info{}, err
	}
	for {
		content, err := f.frame()
		if err != nil {
			return Info{}, err
		}
		// INVARIANT(snapshot-is-whole): A snapshot counts only if its last frame arrives, with nothing after it.
		if len(content) == 0 {
			break
		}
		if err := load(content); errors.Is(err, batch.ErrMalformed) {
			return Info{}, f.damaged(err.Error())
		} else if err != nil {
			return Info{}, err
		}
	}
	if err := f.end(); err != nil {
		return Info{}, err
	}
	return Info{applied, f.bytes}, nil
}
