package raftlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"

	"github.com/keyload/keyload/internal/disk"
)

const (
	manifestFile = "segments"
	// recordCodec is raft-wal's number for the encoding in record.go.
	recordCodec = 1
)

// segments is the sequence of files that hold the entries, and the manifest that lists them. Each
// file is one of raft-wal's segments. That library's own sequence is not used, because importing it
// redirects the standard logger of the whole program.
//
// Reads may run beside one append. A truncation excludes both.
type segments struct {
	dir    string
	disk   *fileSystem
	filer  *segment.Filer
	size   uint32
	nextID uint64
	// list is in order, and never changed in place. Only its last file, the tail, is unsealed.
	list atomic.Pointer[[]file]
}

type file struct {
	types.SegmentInfo
	reader types.SegmentReader
}

func (f file) writer() types.SegmentWriter { return f.reader.(types.SegmentWriter) }

func newSegments(dir string, d *fileSystem, size int) *segments {
	s := &segments{dir: dir, disk: d, filer: segment.NewFiler(dir, d), size: uint32(size)}
	s.list.Store(new([]file))
	return s
}

func (s *segments) files() []file { return *s.list.Load() }

func (s *segments) tail() file {
	files := s.files()
	return files[len(files)-1]
}

func (s *segments) open() error {
	record, err := readChecked(filepath.Join(s.dir, manifestFile))
	if err != nil {
		return err
	}
	var manifest types.PersistentState
	if err := json.Unmarshal(record, &manifest); err != nil {
		return err
	}
	s.nextID = manifest.NextSegmentID
	if len(manifest.Segments) == 0 && s.disk.readOnly {
		manifest.Segments = append(manifest.Segments, s.newInfo(1))
	}
	for _, info := range manifest.Segments {
		reader, err := s.openFile(info)
		if err != nil {
			return err
		}
		s.list.Store(new(append(s.files(), file{info, reader})))
	}
	if s.disk.readOnly {
		return nil
	}
	if len(s.files()) == 0 {
		return s.startAfter(nil, 1)
	}
	// INVARIANT(sealed-tail-reopens): A log takes appends after a stop at any moment.
	if sealed, _, _ := s.tail().writer().Sealed(); sealed {
		return s.replaceSealedTail()
	}
	return s.deleteUnlisted()
}

func (s *segments) openFile(info types.SegmentInfo) (types.SegmentReader, error) {
	if !info.SealTime.IsZero() {
		return s.filer.Open(info)
	}
	tail, err := s.filer.RecoverTail(info)
	if errors.Is(err, os.ErrNotExist) { // It is listed before it is made.
		return s.filer.Create(info)
	}
	return tail, err
}

// replaceSealedTail mends a log that stopped between filling a file and starting the next. It copies
// the entries, as their index may be torn.
func (s *segments) replaceSealedTail() error {
	files, tail := s.files(), s.tail()
	earlier := slices.Clip(files[:len(files)-1])
	var entries []types.LogEntry
	for index := tail.MinIndex; index <= tail.writer().LastIndex(); index++ {
		record, err := s.read(index)
		if err != nil {
			return err
		}
		entries = append(entries, types.LogEntry{Index: index, Data: record})
	}
	if len(entries) == 0 {
		return s.startAfter(earlier, tail.MinIndex)
	}
	info := s.newInfo(tail.MinIndex)
	writer, err := s.filer.Create(info)
	if err != nil {
		return err
	}
	if err := writer.Append(entries); err != nil {
		return errors.Join(err, writer.Close())
	}
	return s.sealAt(append(earlier, file{info, writer}), writer.LastIndex())
}

// bounds returns the first and the last index, which are 0 if there are no entries.
func (s *segments) bounds() (first, last uint64) {
	files, tail := s.files(), s.tail()
	if last = tail.writer().LastIndex(); last == 0 && len(files) == 1 {
		return 0, 0
	}
	return files[0].MinIndex, max(last, tail.BaseIndex-1)
}

func (s *segments) read(index uint64) ([]byte, error) {
	for _, f := range slices.Backward(s.files()) {
		if f.BaseIndex <= index {
			lent, err := f.reader.GetLog(index)
			if err != nil {
				return nil, err
			}
			defer lent.Close()
			return bytes.Clone(lent.Bs), nil
		}
	}
	return nil, types.ErrNotFound
}

// append returns once the entries are synced. In an empty log they may start at any index.
func (s *segments) append(entries []types.LogEntry) error {
	if _, last := s.bounds(); last == 0 && s.tail().BaseIndex != entries[0].Index {
		if err := s.startAfter(nil, entries[0].Index); err != nil {
			return err
		}
	}
	tail := s.tail().writer()
	if err := tail.Append(entries); err != nil {
		return err
	}
	full, _, err := tail.Sealed()
	if full {
		return s.sealAt(s.files(), tail.LastIndex())
	}
	return err
}

// keepFrom drops the entries before first.
func (s *segments) keepFrom(first uint64) error {
	kept := slices.DeleteFunc(slices.Clone(s.files()), func(f file) bool { return !f.SealTime.IsZero() && f.MaxIndex < first })
	kept[0].MinIndex = first
	if err := s.writeManifest(kept); err != nil {
		return err
	}
	return s.adopt(kept)
}

// keepThrough drops the entries after last.
func (s *segments) keepThrough(last uint64) error {
	return s.sealAt(slices.DeleteFunc(slices.Clone(s.files()), func(f file) bool { return f.BaseIndex > last }), last)
}

// sealAt ends the last of the files with an entry, and starts a new tail.
func (s *segments) sealAt(files []file, last uint64) (err error) {
	files = slices.Clone(files)
	f := &files[len(files)-1]
	if f.MaxIndex = last; f.SealTime.IsZero() {
		if f.IndexStart, err = f.writer().ForceSeal(); err != nil {
			return err
		}
		f.SealTime = time.Now()
	}
	return s.startAfter(files, last+1)
}

// startAfter keeps just the given sealed files, and adds a tail that starts at an index.
func (s *segments) startAfter(sealed []file, next uint64) (err error) {
	files := append(slices.Clip(sealed), file{SegmentInfo: s.newInfo(next)})
	if err := s.writeManifest(files); err != nil {
		return err
	}
	tail := &files[len(sealed)]
	if tail.reader, err = s.filer.Create(tail.SegmentInfo); err != nil {
		return err
	}
	return s.adopt(files)
}

func (s *segments) newInfo(first uint64) types.SegmentInfo {
	s.nextID++
	return types.SegmentInfo{ID: s.nextID - 1, BaseIndex: first, MinIndex: first, Codec: recordCodec, SizeLimit: s.size, CreateTime: time.Now()}
}

func (s *segments) writeManifest(files []file) error {
	manifest := types.PersistentState{NextSegmentID: s.nextID}
	for _, f := range files {
		manifest.Segments = append(manifest.Segments, f.SegmentInfo)
	}
	record, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	return s.disk.withSpace(func() error {
		if err := renameio.WriteFile(filepath.Join(s.dir, manifestFile), withChecksum(record), 0o600, renameio.WithTempDir(s.dir)); err != nil {
			return err
		}
		return disk.Sync(s.dir)
	})
}

// adopt switches to the files that the manifest now lists, and deletes the others.
func (s *segments) adopt(files []file) error {
	for _, old := range *s.list.Swap(&files) {
		if !s.lists(old.ID) {
			_ = old.reader.Close() // Its content is no longer needed.
		}
	}
	return s.deleteUnlisted()
}

func (s *segments) lists(id uint64) bool {
	return slices.ContainsFunc(s.files(), func(f file) bool { return f.ID == id })
}

func (s *segments) deleteUnlisted() error {
	present, err := s.filer.List()
	for id, first := range present {
		if s.lists(id) {
			continue
		}
		// INVARIANT(cut-files-are-gone): A compaction never vouches for a node that still has the bytes.
		if err := s.filer.Delete(first, id); err != nil {
			return fmt.Errorf("delete a segment: %w", err)
		}
	}
	return err
}

func (s *segments) close() (err error) {
	for _, f := range *s.list.Swap(new([]file)) {
		err = errors.Join(err, f.reader.Close())
	}
	return err
}
