package folder

import (
	"errors"
	"io/fs"
	"os"

	"github.com/keyload/keyload/internal/disk"
)

// reserveFile holds space and nothing else. Giving space back takes some first: for the purge's log
// entry, its checkpoint, and the cleaner's first step.
const reserveFile = "reserve"

// Reserved is the size of the reserve.
func (f *Folder) Reserved() int64 {
	info, err := os.Stat(f.Path(reserveFile))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Reserve grows the reserve to a size.
func (f *Folder) Reserve(size int64) error {
	file, err := os.OpenFile(f.Path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(disk.Allocate(file, size), file.Close())
}

// ReleaseReserve gives its space to the disk.
func (f *Folder) ReleaseReserve() error {
	if err := os.Remove(f.Path(reserveFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
