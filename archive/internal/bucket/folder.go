package bucket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/watch"
)

// maxCalls bounds the threads that a file system which hangs can hold.
const maxCalls = 32

type folder struct {
	root string
	// create ends once the root is there. One that vanishes later is a lost mount, and the disk below it no archive.
	create atomic.Bool
	calls  chan struct{}
}

func newFolder(root string, create bool) *folder {
	f := &folder{root: filepath.Clean(root), calls: make(chan struct{}, maxCalls)}
	f.create.Store(create)
	return f
}

// call leaves the work behind if ctx ends first, since a call to a file system cannot be cancelled.
func call[T any](ctx context.Context, f *folder, work func() (T, error)) (none T, err error) {
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	select {
	case f.calls <- struct{}{}:
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
	var result T
	done := make(chan error, 1)
	go func() {
		defer func() { <-f.calls }()
		err := f.findRoot()
		if err == nil {
			result, err = work()
		}
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

func (f *folder) findRoot() error {
	if f.create.Load() {
		if err := makeDir(f.root); err != nil {
			return err
		}
		f.create.Store(false)
	}
	if _, err := os.Stat(f.root + "/"); err != nil {
		return fmt.Errorf("the archive's folder cannot be used: %w", err)
	}
	return nil
}

// makeDir is MkdirAll that survives a loss of power.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.Sync(parent)
}

func (f *folder) Put(ctx context.Context, name string, data []byte) error {
	_, err := call(ctx, f, func() (int, error) {
		path := filepath.Join(f.root, name)
		if err := makeDir(filepath.Dir(path)); err != nil {
			return 0, err
		}
		draft, err := disk.NewDraft(path)
		if err != nil {
			return 0, err
		}
		defer draft.Discard()
		if _, err := draft.Write(data); err != nil {
			return 0, err
		}
		return len(data), draft.Publish()
	})
	return err
}

func (f *folder) Get(ctx context.Context, name string) ([]byte, error) {
	return call(ctx, f, func() ([]byte, error) {
		path := filepath.Join(f.root, name)
		if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return nil, ErrNoObject
		} else if err == nil && info.Size() > MaxObjectBytes {
			return nil, ErrTooLarge
		}
		return os.ReadFile(path)
	})
}

func (f *folder) List(ctx context.Context, dir, after string, visit func(string, int64) bool) error {
	type object struct {
		name string
		size int64
	}
	objects, err := call(ctx, f, func() (objects []object, err error) {
		entries, err := os.ReadDir(filepath.Join(f.root, dir))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		for _, entry := range entries {
			if name := entry.Name(); name <= after || strings.HasPrefix(name, ".") { // A draft.
				continue
			} else if entry.IsDir() {
				objects = append(objects, object{name: name + "/"})
			} else if info, err := entry.Info(); err == nil {
				objects = append(objects, object{name, info.Size()})
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
		return objects, err
	})
	for _, o := range objects {
		if !visit(o.name, o.size) {
			break
		}
	}
	return err
}

func (f *folder) Delete(ctx context.Context, names ...string) error {
	_, err := call(ctx, f, func() (int, error) {
		dirs := map[string]bool{}
		for _, name := range names {
			path := filepath.Join(f.root, name)
			if err := os.Remove(path); err == nil {
				dirs[filepath.Dir(path)] = true
			} else if !errors.Is(err, fs.ErrNotExist) {
				return 0, err
			}
		}
		for dir := range dirs {
			if err := disk.Sync(dir); err != nil {
				return 0, err
			}
			if dir != f.root {
				_ = os.Remove(dir) // If it is empty, as in S3.
			}
		}
		return len(names), nil
	})
	return err
}

// Close waits a while for the work that was left behind.
func (f *folder) Close() {
	watch.Poll(context.Background(), 5*time.Second, func() bool { return len(f.calls) == 0 })
}
