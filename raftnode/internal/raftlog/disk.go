package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft-wal/types"

	"github.com/keyload/keyload/internal/disk"
)

const spacePoll = 100 * time.Millisecond

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fileSystem is the disk as the segments see it. It waits out a full disk, and times writes for
// the watchdog.
type fileSystem struct {
	patient atomic.Bool  // Whether to wait for space: not while opening or closing.
	full    atomic.Int32 // How many writes wait for space.
	// readOnly leaves the folder as it is. Only a tail that was never made is made, elsewhere.
	readOnly bool
	busy     atomic.Pointer[time.Time] // When the write that Raft waits for began.
}

// withSpace repeats write, which must be safe to repeat, for as long as the disk is full.
func (d *fileSystem) withSpace(write func() error) error {
	err := write()
	if !disk.OutOfSpace(err) {
		return err
	}
	d.full.Add(1)
	defer d.full.Add(-1)
	// INVARIANT(full-disk-waits): A full disk delays a log write, and does not fail it.
	for d.patient.Load() && disk.OutOfSpace(err) {
		time.Sleep(spacePoll)
		if since, now := d.busy.Load(), time.Now(); since != nil {
			d.busy.CompareAndSwap(since, &now) // A disk that answers "full" is not hung.
		}
		err = write()
	}
	return err
}

// watched runs a write for which Raft's main loop waits.
func (d *fileSystem) watched(write func() error) error {
	now := time.Now()
	d.busy.Store(&now)
	defer d.busy.Store(nil)
	return write()
}

func (d *fileSystem) Create(dir, name string, size uint64) (types.WritableFile, error) {
	if d.readOnly {
		f, err := disk.CreateNameless(os.TempDir())
		return &segmentFile{File: f, disk: d}, err
	}
	var f *os.File
	err := d.withSpace(func() (err error) {
		if f, err = os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_TRUNC|os.O_RDWR, 0o600); err != nil {
			return err
		}
		if err = errors.Join(disk.Allocate(f, int64(size)), disk.Sync(dir)); err != nil {
			return errors.Join(err, f.Close(), os.Remove(f.Name()))
		}
		return nil
	})
	return &segmentFile{File: f, disk: d, size: int64(size)}, err
}

func (d *fileSystem) OpenWriter(dir, name string) (types.WritableFile, error) {
	mode := os.O_RDWR
	if d.readOnly {
		mode = os.O_RDONLY
	}
	f, err := os.OpenFile(filepath.Join(dir, name), mode, 0)
	if err != nil {
		return nil, err
	}
	size, err := f.Seek(0, io.SeekEnd)
	return &segmentFile{File: f, disk: d, size: size}, err
}

func (*fileSystem) OpenReader(dir, name string) (types.ReadableFile, error) {
	return os.Open(filepath.Join(dir, name))
}

func (d *fileSystem) Delete(dir, name string) error {
	if err := os.Remove(filepath.Join(dir, name)); err != nil {
		return err
	}
	return d.withSpace(func() error { return disk.Sync(dir) })
}

func (*fileSystem) ListDir(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

// zeros is written ahead of the entries. A sync of blocks that were written before takes about half
// as long as one of blocks that were only reserved, which must also update the file's extents.
var zeros [1 << 20]byte

const frameHeaderBytes = 8

type segmentFile struct {
	*os.File
	disk *fileSystem
	// size is what was reserved, and zeroed how far zeros have been written.
	size, zeroed int64
	// last is the last write, which raft-wal leaves alone until it is synced.
	last       []byte
	lastOffset int64
}

func (f *segmentFile) WriteAt(p []byte, offset int64) (n int, err error) {
	var ahead []byte
	f.last, f.lastOffset = p, offset
	end := offset + int64(len(p))
	// INVARIANT(log-ends-in-zeros): What a torn write left behind is never read as further entries.
	if end+frameHeaderBytes > f.zeroed {
		ahead = zeros[:min(max(f.size-end, frameHeaderBytes), int64(len(zeros)))]
		if len(p) > len(zeros)/4 { // So few syncs do not pay for writing everything twice.
			ahead = ahead[:frameHeaderBytes]
		}
		f.zeroed = end + int64(len(ahead))
	}
	err = f.disk.withSpace(func() error {
		if _, err = f.File.WriteAt(ahead, end); err == nil {
			n, err = f.File.WriteAt(p, offset)
		}
		return err
	})
	return n, err
}

// Sync follows each write. After a failure the kernel may have dropped the pages, so on a file system
// that finds out only now that it is full, it repeats the write too.
func (f *segmentFile) Sync() error {
	again := false
	return f.disk.withSpace(func() error {
		if again {
			f.zeroed = 0
			if _, err := f.WriteAt(f.last, f.lastOffset); err != nil {
				return err
			}
		}
		again = true
		// INVARIANT(synced-before-reply): An entry is on the disk before this node acknowledges it.
		return disk.SyncData(f.File)
	})
}

// withChecksum appends a checksum, which checked verifies and removes.
func withChecksum(record []byte) []byte {
	return binary.BigEndian.AppendUint32(record, crc32.Checksum(record, castagnoli))
}

func readChecked(path string) ([]byte, error) {
	stored, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return checked(stored)
}

func checked(stored []byte) ([]byte, error) {
	end := len(stored) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(stored[end:]) != crc32.Checksum(stored[:end], castagnoli) {
		return nil, errors.New("wrong checksum")
	}
	return stored[:end], nil
}

// damaged blames the content of a file for err, unless the system refused to read or write it.
func damaged(what string, err error) error {
	var errno syscall.Errno
	if errors.Is(err, ErrDamaged) || errors.As(err, &errno) && errno != syscall.ENOENT && errno != syscall.EIO {
		return fmt.Errorf("%s: %w", what, err)
	}
	return fmt.Errorf("%w: %s: %w", ErrDamaged, what, err)
}
