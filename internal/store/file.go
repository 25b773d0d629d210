package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	pageBytes = 4096
	// maxFileBytes is mapped from the start. To grow its map, bbolt would wait for every reader.
	maxFileBytes = 1 << 40
	lockTimeout  = 200 * time.Millisecond
)

var (
	bucketName = []byte("keyload")
	leftover   = regexp.MustCompile(`^(\.new\d+|\.spool|\.compact(\.part(\.new\d+)?)?)$`)
)

// file is an open bbolt database. It closes when its last disk is released.
type file struct {
	db       *bbolt.DB
	handle   *os.File
	disks    atomic.Int64
	replaced atomic.Bool // Another file has taken its name.
}

func openFile(path string, readOnly bool) (*file, error) {
	f := new(file)
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		ReadOnly:        readOnly,
		Timeout:         lockTimeout,
		PageSize:        pageBytes,
		InitialMmapSize: maxFileBytes,
		MaxSize:         maxFileBytes,
		FreelistType:    bbolt.FreelistMapType,
		NoStatistics:    true,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			f.handle, err = os.OpenFile(name, flag, mode)
			return f.handle, err
		},
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrLocked
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum), errors.Is(err, bolterrors.ErrVersionMismatch):
		return nil, corrupt("neither meta page is valid")
	case err != nil:
		return nil, err
	}
	db.AllocSize = 0 // A checkpoint grows the file once, by what it needs.
	f.db = db
	return f, nil
}

// openDisk opens an existing store file at its last checkpoint.
func openDisk(path string) (*disk, error) {
	free, err := inspect(path)
	if err != nil {
		return nil, err
	}
	f, err := openFile(path, false)
	if err != nil {
		return nil, err
	}
	// A killed process may have left its last checkpoint in the page cache only.
	if err := errors.Join(f.db.Sync(), syncFolder(path)); err != nil {
		return nil, errors.Join(err, f.db.Close())
	}
	d, err := f.latest(nil, free)
	if err != nil {
		return nil, errors.Join(err, f.db.Close())
	}
	return d, nil
}

// inspect audits a whole file. Opened read-only, bbolt locks it but follows no pointer.
func inspect(path string) (free pageSet, err error) {
	if err := checkMagic(path); err != nil {
		return nil, err
	}
	f, err := openFile(path, true)
	if err != nil {
		return nil, err
	}
	err = f.db.View(func(tx *bbolt.Tx) error {
		free, err = f.audit(tx, nil)
		return err
	})
	return free, errors.Join(err, f.db.Close())
}

// createIfMissing makes an empty store. It appears whole, so a short file is always damage.
func createIfMissing(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".new")
	if err != nil {
		return err
	}
	defer discard(temp.Name())
	if err := errors.Join(temp.Close(), format(temp.Name())); err != nil {
		return err
	}
	// Unlike a rename, a link cannot replace a store that another process has just made.
	if err := os.Link(temp.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func format(path string) error {
	f, err := openFile(path, false)
	if err != nil {
		return err
	}
	write := func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(bucketName)
		if err != nil {
			return err
		}
		u := update{bucket: bucket}
		return errors.Join(u.putBlock(nil, treeEnd, nil), u.put(rootKey, u.root.encode()))
	}
	// Twice, so that either meta page leads to a store.
	return errors.Join(f.db.Update(write), f.db.Update(write), f.db.Close())
}

// syncFolder makes the creation or renaming of the file at path durable.
func syncFolder(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	if err := errors.Join(folder.Sync(), folder.Close()); err != nil {
		return fmt.Errorf("sync the folder of %s: %w", path, err)
	}
	return nil
}

// discardLeftovers removes what a crash in a creation or a compaction left beside a store.
func discardLeftovers(path string) {
	folder, name := filepath.Split(path)
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, e := range entries {
		if rest, ok := strings.CutPrefix(e.Name(), name); ok && leftover.MatchString(rest) {
			discard(folder + e.Name())
		}
	}
}

// discard removes a scratch file, which need not exist.
func discard(path string) { _ = os.Remove(path) }
