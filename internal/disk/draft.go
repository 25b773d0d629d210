package disk

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
)

// Draft is a file that gets its name only when it is whole. Until then it has none, so that a killed
// process leaves nothing. Where that cannot be done, as on NFS and macOS, it has a hidden one.
type Draft struct {
	file          *os.File
	path, hidden  string
	named         bool
	size, started int64
}

// NewDraft starts a file that only its owner may read.
func NewDraft(path string) (d *Draft, err error) {
	d = &Draft{path: path, hidden: filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+rand.Text()[:8])}
	// INVARIANT(draft-has-no-name): A killed backup leaves no part of the data behind.
	if d.file, err = createLinkable(filepath.Dir(path)); err != nil {
		d.file, err = os.OpenFile(d.hidden, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		d.named = true
	}
	return d, err
}

// Write keeps the disk close behind, so that a large file neither fills the cache nor ends in one long sync.
func (d *Draft) Write(p []byte) (int, error) {
	const stride = 2 << 20
	n, err := d.file.Write(p)
	if d.size += int64(n); d.size-d.started >= stride {
		StartWriting(d.file, d.started, d.size-d.started)
		Uncache(d.file, max(0, d.started-16*stride), 15*stride)
		d.started = d.size
	}
	return n, err
}

// Publish makes the file durable under its name, in place of any other.
func (d *Draft) Publish() error {
	err := d.file.Sync()
	if err == nil && !d.named {
		if err = link(d.file, d.path); errors.Is(err, os.ErrExist) { // Only a rename can replace a file.
			err = link(d.file, d.hidden)
			d.named = err == nil
		}
	}
	if err == nil && d.named {
		err = os.Rename(d.hidden, d.path)
	}
	return cmp.Or(err, Sync(filepath.Dir(d.path)))
}

// Discard closes the file, and removes it unless it was published.
func (d *Draft) Discard() {
	_ = d.file.Close() // All that counts was synced.
	_ = os.Remove(d.hidden)
}
