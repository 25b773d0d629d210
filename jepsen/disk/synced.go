package disk

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// A disk writes a sector whole or not at all.
const sectorSize = 512

// A syncedTree knows which of a folder's content has been synced. It promises only what POSIX does: a
// file's bytes last once the file is synced, and its name once its folder is.
type syncedTree struct {
	root   string
	top    *inode
	inodes map[uint64]*inode
}

// An inode is a file or folder as of its last sync.
type inode struct {
	file    *os.File // Kept open, which preserves the content of a deleted file, and its number.
	number  uint64
	isDir   bool
	size    int64
	sectors map[int64][]byte // The synced content of each sector that was overwritten since.
	entries map[string]*inode
}

func numberOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// newSyncedTree takes all that is under root as synced.
func newSyncedTree(root string) (*syncedTree, error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	t := &syncedTree{root: root, inodes: map[uint64]*inode{}}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return t.sync(path)
	})
	if err == nil {
		t.top, err = t.open(root)
	}
	return t, err
}

// open finds the inode at path. One not seen before has never been synced, and so is empty.
func (t *syncedTree) open(path string) (*inode, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if known := t.inodes[numberOf(info)]; known != nil {
		return known, nil
	}
	mode := os.O_RDWR
	if info.IsDir() {
		mode = os.O_RDONLY
	}
	file, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return nil, err
	}
	if info, err = file.Stat(); err != nil { // The name may have been given to another file just now.
		return nil, err
	}
	if t.inodes[numberOf(info)] == nil {
		t.inodes[numberOf(info)] = &inode{file: file, number: numberOf(info), isDir: info.IsDir(), sectors: map[int64][]byte{}}
	}
	return t.inodes[numberOf(info)], nil
}

// beforeWrite saves the synced bytes that a write is about to replace.
func (t *syncedTree) beforeWrite(path string, offset, length int64) error {
	in, err := t.open(path)
	if err != nil {
		return err
	}
	start, end := offset/sectorSize*sectorSize, min((offset+length+sectorSize-1)/sectorSize*sectorSize, in.size)
	if start >= end {
		return nil
	}
	old := make([]byte, end-start)
	if _, err := in.file.ReadAt(old, start); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for sector := range slices.Chunk(old, sectorSize) {
		if in.sectors[start] == nil {
			in.sectors[start] = sector
		}
		start += sectorSize
	}
	return nil
}

func (t *syncedTree) sync(path string) error {
	in, err := t.open(path)
	if err != nil {
		return err
	}
	if in.isDir {
		return t.syncDir(path, in)
	}
	info, err := in.file.Stat()
	if err != nil {
		return err
	}
	in.size = info.Size()
	clear(in.sectors)
	return nil
}

// drop forgets a file's unsynced writes, as the kernel may after a failed sync.
func (t *syncedTree) drop(path string) error {
	in, err := t.open(path)
	if err != nil {
		return err
	}
	for offset, sector := range in.sectors {
		if _, err := in.file.WriteAt(sector, offset); err != nil {
			return err
		}
	}
	return nil
}

func (t *syncedTree) syncDir(path string, dir *inode) error {
	listing, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	entries := map[string]*inode{}
	for _, entry := range listing {
		switch in, err := t.open(filepath.Join(path, entry.Name())); {
		case err == nil:
			entries[entry.Name()] = in
		case !errors.Is(err, fs.ErrNotExist):
			return err
		case dir.entries[entry.Name()] != nil: // It is being moved, which this sync need not cover.
			entries[entry.Name()] = dir.entries[entry.Name()]
		}
	}
	if _, err := os.Stat(path); err != nil { // The process died, and the entries only seemed to vanish.
		return err
	}
	dir.entries = entries
	// A deleted file is closed by the garbage collector, once no synced folder lists it either.
	maps.DeleteFunc(t.inodes, func(_ uint64, in *inode) bool {
		info, err := in.file.Stat()
		return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
	})
	return nil
}

// A loss decides what becomes of unsynced writes, and counts the bytes that it discards.
type loss struct {
	luck      *rand.Rand // If nil, all are lost. Otherwise each sector may have reached the disk.
	discarded int64
}

func (l *loss) restoreDir(path string, dir *inode) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	listing, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range listing {
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if synced := dir.entries[entry.Name()]; synced == nil || synced.number != numberOf(info) {
			l.discarded += info.Size()
			if err := os.RemoveAll(filepath.Join(path, entry.Name())); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
		restore := l.restoreFile
		if dir.entries[name].isDir {
			restore = l.restoreDir
		}
		if err := restore(filepath.Join(path, name), dir.entries[name]); err != nil {
			return err
		}
	}
	return nil
}

func (l *loss) restoreFile(path string, in *inode) error {
	for _, offset := range slices.Sorted(maps.Keys(in.sectors)) {
		if l.luck != nil && l.luck.IntN(2) == 0 {
			continue
		}
		l.discarded += int64(len(in.sectors[offset]))
		if _, err := in.file.WriteAt(in.sectors[offset], offset); err != nil {
			return err
		}
	}
	info, err := in.file.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	if size > in.size {
		kept := in.size
		if l.luck != nil {
			kept += l.luck.Int64N(size - in.size + 1)
		}
		l.discarded, size = l.discarded+size-kept, kept
		if err := in.file.Truncate(size); err != nil {
			return err
		}
	}
	back, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = io.Copy(back, io.NewSectionReader(in.file, 0, size))
	return errors.Join(err, back.Close())
}
