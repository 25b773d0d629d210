package raftlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"
)

const manifestFile = "segments"

// manifest is raft-wal's list of segments, in a checksummed file. The library's own has no
// checksum, and it deletes every segment that the list does not name.
type manifest struct {
	dir   string
	disk  *disk
	state atomic.Pointer[types.PersistentState]
}

func (m *manifest) read() error {
	stored, err := os.ReadFile(filepath.Join(m.dir, manifestFile))
	if err != nil {
		return err
	}
	record, err := checked(stored)
	if err != nil {
		return err
	}
	var state types.PersistentState
	m.state.Store(&state)
	return json.Unmarshal(record, &state)
}

func (m *manifest) segments() []types.SegmentInfo { return m.state.Load().Segments }

func (m *manifest) Load(string) (types.PersistentState, error) { return *m.state.Load(), nil }

func (m *manifest) CommitState(state types.PersistentState) error {
	record, err := json.Marshal(state)
	if err != nil {
		return err
	}
	err = m.disk.withRoom(func() error {
		return renameio.WriteFile(filepath.Join(m.dir, manifestFile), withChecksum(record), 0o600, renameio.WithTempDir(m.dir))
	})
	if err != nil {
		return err
	}
	m.state.Store(&state)
	return Sync(m.dir)
}

func (*manifest) GetStable([]byte) ([]byte, error) { return nil, errors.ErrUnsupported }
func (*manifest) SetStable(_, _ []byte) error      { return errors.ErrUnsupported }
func (*manifest) Close() error                     { return nil }

// filer lets a segment be ended before it is full, and reports one that cannot be deleted.
type filer struct {
	*segment.Filer
	endSoon atomic.Bool
	fail    func(error) error
}

func (f *filer) Delete(baseIndex, id uint64) error {
	err := f.Filer.Delete(baseIndex, id)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	// INVARIANT(cut-files-are-gone): raft-wal only logs this failure, and a compaction would then
	// vouch for a node that still has the bytes.
	return f.fail(err)
}

func (f *filer) Create(info types.SegmentInfo) (types.SegmentWriter, error) {
	w, err := f.Filer.Create(info)
	return tail{w, f}, err
}

func (f *filer) RecoverTail(info types.SegmentInfo) (types.SegmentWriter, error) {
	w, err := f.Filer.RecoverTail(info)
	return tail{w, f}, err
}

type tail struct {
	types.SegmentWriter
	filer *filer
}

// Sealed is what raft-wal asks after each append, to learn whether to start a new segment.
func (t tail) Sealed() (bool, uint64, error) {
	// INVARIANT(cut-leaves-no-bytes): Only whole segments are deleted, so a cut that must leave
	// nothing behind ends the segment first.
	if t.filer.endSoon.Swap(false) {
		indexStart, err := t.ForceSeal()
		return true, indexStart, err
	}
	return t.SegmentWriter.Sealed()
}

// replaceSealedTail mends a log that stopped between filling a segment and starting the next, which
// raft-wal would open unwritable for good. It copies the entries, as their index may be torn.
func replaceSealedTail(m *manifest, files *segment.Filer) error {
	state := *m.state.Load()
	if len(state.Segments) == 0 {
		return nil
	}
	end := len(state.Segments) - 1
	info := state.Segments[end]
	entries, sealed, err := readIfSealed(files, info)
	// INVARIANT(sealed-tail-reopens): A log takes appends after a stop at any moment.
	if err != nil || !sealed {
		return err
	}
	state.Segments = state.Segments[:end:end]
	next := info
	next.ID = state.NextSegmentID + 1
	if len(entries) > 0 {
		info.ID, info.BaseIndex = state.NextSegmentID, entries[0].Index
		if info.IndexStart, err = writeSealed(files, info, entries); err != nil {
			return err
		}
		info.MaxIndex, info.SealTime = entries[len(entries)-1].Index, time.Now()
		next.BaseIndex, next.MinIndex = info.MaxIndex+1, info.MaxIndex+1
		state.Segments = append(state.Segments, info)
	}
	state.Segments, state.NextSegmentID = append(state.Segments, next), next.ID+1
	return m.CommitState(state)
}

func readIfSealed(files *segment.Filer, info types.SegmentInfo) (entries []types.LogEntry, sealed bool, err error) {
	w, err := files.RecoverTail(info)
	if errors.Is(err, os.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	if sealed, _, err = w.Sealed(); !sealed {
		return nil, false, err
	}
	for index := info.MinIndex; index <= w.LastIndex(); index++ {
		buf, err := w.GetLog(index)
		if err != nil {
			return nil, false, err
		}
		entries = append(entries, types.LogEntry{Index: index, Data: bytes.Clone(buf.Bs)})
		_ = buf.Close() // It only returns the buffer to a pool.
	}
	return entries, true, nil
}

func writeSealed(files *segment.Filer, info types.SegmentInfo, entries []types.LogEntry) (indexStart uint64, err error) {
	w, err := files.Create(info)
	if err != nil {
		return 0, err
	}
	if err = w.Append(entries); err == nil {
		indexStart, err = w.ForceSeal()
	}
	return indexStart, errors.Join(err, w.Close())
}
