// Package disk stands between a process and its data folder. It can slow, hang or fill the disk,
// and cut the power, which discards what the process had not synced.
//
// It sees the process's real system calls through seccomp, so it needs neither root nor any help
// from the program under test. Only Linux has that: see Supported.
package disk

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// Health is how a disk behaves. The zero value is a sound disk.
type Health struct {
	SyncDelay time.Duration
	Hung      bool // Syncs wait until the health changes.
	Full      bool // Writes and allocations fail with ENOSPC.
	// FullAtSync has syncs fail with it instead, as on NFS or a thin volume. What they cover is dropped.
	FullAtSync bool
	// Capacity, unless 0, is the disk's size: no file grows beyond it, and statfs tells of it.
	Capacity int64
}

// A Disk holds one folder. Like the kernel's cache, it outlasts the processes that use it: a write
// that a killed process left unsynced can still be lost later.
type Disk struct {
	root    string
	mu      sync.Mutex
	changed sync.Cond
	health  Health
	tearAt  []byte
	synced  *syncedTree
	err     error
}

// New makes a disk for the folder dir, and takes all that it holds as synced.
func New(dir string) (*Disk, error) {
	synced, err := newSyncedTree(dir)
	d := &Disk{root: dir, synced: synced}
	d.changed.L = &d.mu
	return d, err
}

// Set changes how the disk behaves.
func (d *Disk) Set(health Health) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.health = health
	d.changed.Broadcast()
}

// TearAt kills the process halfway through its next write that contains marker.
func (d *Disk) TearAt(marker []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tearAt = marker
}

// CutPower discards what was not synced, and gives the number of bytes. With luck, a random part of
// it survives. No process may be using the disk.
func (d *Disk) CutPower(luck *rand.Rand) (discarded int64, err error) {
	l := loss{luck: luck}
	err = d.Offline(func() error { return l.restoreDir(d.synced.root, d.synced.top) })
	return l.discarded, err
}

// Offline lets change alter the folder while no process uses it, and takes the result as synced.
// It also reports any earlier failure to keep track of the process.
func (d *Disk) Offline(change func() error) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := errors.Join(d.err, change()); err != nil {
		return err
	}
	d.synced, err = newSyncedTree(d.synced.root)
	return err
}

// A call is a system call that waits for the disk's answer.
type call struct {
	path    string      // Leads to the file that the call's descriptor has open.
	pending func() bool // False once the caller was interrupted or killed.
}

// sync records the file as durable in place of a real sync, which the test does not need.
func (d *Disk) sync(c call) (refusal syscall.Errno) {
	d.mu.Lock()
	delay := d.health.SyncDelay
	d.mu.Unlock()
	time.Sleep(delay)

	d.mu.Lock()
	defer d.mu.Unlock()
	for d.health.Hung {
		d.changed.Wait()
	}
	if c.pending() && d.health.FullAtSync {
		d.note(c, d.synced.drop(c.path))
		return syscall.ENOSPC
	} else if c.pending() {
		d.note(c, d.synced.sync(c.path))
	}
	return 0
}

// Used adds up the sizes of the folder's files.
func (d *Disk) Used() (bytes int64) {
	_ = filepath.WalkDir(d.root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil { // It may just have been removed.
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}

// space gives the capacity, or 0, and what is free of it.
func (d *Disk) space() (capacity, free int64) {
	d.mu.Lock()
	capacity = d.health.Capacity
	d.mu.Unlock()
	if capacity == 0 {
		return 0, 0
	}
	return capacity, max(0, capacity-d.Used())
}

// fits reports whether the file can have some size.
func (d *Disk) fits(c call, size int64) bool {
	capacity, free := d.space()
	info, err := os.Stat(c.path)
	return capacity == 0 || err != nil || size-info.Size() <= free
}

// write prepares for a write. It gives the error that the write must fail with, if any, and
// whether to tear it. content is called only if the bytes matter.
func (d *Disk) write(c call, offset, length int64, content func() []byte) (refusal syscall.Errno, tear bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.health.Full {
		return syscall.ENOSPC, false
	}
	if !c.pending() {
		return 0, false
	}
	d.note(c, d.synced.beforeWrite(c.path, offset, length))
	if tear = d.tearAt != nil && bytes.Contains(content(), d.tearAt); tear {
		d.tearAt = nil
	}
	return 0, tear
}

// note keeps an error, unless it only says that the caller has died.
func (d *Disk) note(c call, err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && c.pending() && d.err == nil {
		d.err = err
	}
}
