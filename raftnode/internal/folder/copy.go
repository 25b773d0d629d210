package folder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Copy is a scratch copy of a stopped node's state and log. Its files have no names: the folder
// holds links to their descriptors, for the libraries that open files by name.
type Copy struct {
	// HasLog is false for a folder that was restored and never served.
	HasLog bool
	dir    string
	files  []*os.File
}

// NewCopy copies dir into the system's temporary folder.
func NewCopy(dir string) (c *Copy, err error) {
	c = new(Copy)
	if c.dir, err = os.MkdirTemp("", "keyload-backup-"); err != nil {
		return nil, err
	}
	if err := c.fill(dir); err != nil {
		return nil, errors.Join(err, c.Discard())
	}
	return c, nil
}

// Path is like Folder.Path.
func (c *Copy) Path(name string) string { return filepath.Join(c.dir, name) }

func (c *Copy) fill(dir string) (err error) {
	f, err := lock(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	who, err := f.readIdentity()
	if errors.Is(err, fs.ErrNotExist) || err == nil && who.ID == "" && !who.Restored {
		return fmt.Errorf("%s holds no keyload data; name the data folder of a stopped node", dir)
	} else if err != nil {
		return err
	}
	c.HasLog = !who.Restored
	names, err := f.dataFiles()
	if err := errors.Join(err, os.Mkdir(c.Path(LogDir), 0o700)); err != nil {
		return err
	}
	for _, name := range names {
		if err := c.add(f, name); err != nil {
			return fmt.Errorf("copy the data folder: %w; if there is no room, set TMPDIR to a folder that has some", err)
		}
	}
	return nil
}

func (c *Copy) add(from *Folder, name string) error {
	source, err := os.Open(from.Path(name))
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.CreateTemp(c.dir, "")
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	// INVARIANT(backup-copy-has-no-name): The system deletes the copy, however the process ends.
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	if _, err := io.Copy(file, source); err != nil {
		return err
	}
	_, err = file.Seek(0, io.SeekStart) // On macOS, whoever opens the link shares this offset.
	return errors.Join(err, os.Symlink(fmt.Sprint("/dev/fd/", file.Fd()), c.Path(name)))
}

// Discard frees each file once nothing else has it open.
func (c *Copy) Discard() error {
	err := os.RemoveAll(c.dir)
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	return err
}
