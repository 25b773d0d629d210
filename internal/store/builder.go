package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

const partSuffix = ".part"

// Builder makes a new store file from exported batches. The file gets its name only when whole.
type Builder struct {
	path  string
	store *Store
}

// Build starts a store at a path where there is no file yet.
func Build(path string) (*Builder, error) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("build %s: %w", path, cmp.Or(err, fs.ErrExist))
	}
	discard(path + partSuffix)
	s, err := Open(path+partSuffix, Options{CheckpointBytes: 16 << 20, failWhenFull: true})
	if err != nil {
		discard(path + partSuffix)
		return nil, err
	}
	return &Builder{path: path, store: s}, nil
}

// Load adds the next batch.
func (b *Builder) Load(batch []byte) error {
	t, err := b.store.Begin()
	if err != nil {
		return err
	}
	defer t.Abort()
	if err := ReadBatch(batch, t); err != nil || t.broken != nil {
		return cmp.Or(err, t.broken)
	}
	t.Keep()
	t.Publish(AppliedState{})
	return nil
}

// Finish gives the content its applied state, and leaves the file synced and closed.
func (b *Builder) Finish(applied AppliedState) error {
	// INVARIANT(built-file-has-no-half-state): Both meta pages of a built file lead to all of its content.
	for range 2 {
		t, err := b.store.Begin()
		if err != nil {
			return err
		}
		t.Publish(applied)
		if err := b.store.Checkpoint(); err != nil {
			return err
		}
	}
	if err := b.store.Close(); err != nil {
		return err
	}
	if err := os.Rename(b.store.path, b.path); err != nil {
		return err
	}
	if err := syncFolder(b.path); err != nil {
		discard(b.path)
		return err
	}
	return nil
}

// Discard removes what was built, unless Finish has succeeded.
func (b *Builder) Discard() {
	b.store.fail(ErrClosed) // Spares the last checkpoint.
	_ = b.store.Close()
	discard(b.store.path)
}
