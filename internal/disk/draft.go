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
	*os.File
	path, hidden string
	named        bool
}

// NewDraft starts a file that only its owner may read.
func NewDraft(path string) (d *Draft, err error) {
	d = &Draft{path: path, hidden: filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+rand.Text()[:8])}
	// INVARIANT(draft-has-no-name): A killed backup leaves no part of the data behind.
	if d.File, err = createLinkable(filepath.Dir(path)); err != nil {
		d.File, err = os.OpenFile(d.hidden, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		d.named = true
	}
	return d, err
}

// Publish makes the file durable under its name, in place of any other.
func (d *Draft) Publish() error {
	err := d.Sync()
	if err == nil && !d.named {
		if err = link(d.File, d.path); errors.Is(err, os.ErrExist) { // Only a rename can replace a file.
			err = link(d.File, d.hidden)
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
	_ = d.Close() // All that counts was synced.
	_ = os.Remove(d.hidden)
}
