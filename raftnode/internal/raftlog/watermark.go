package raftlog

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/keyload/keyload/internal/disk"
)

const watermarkFile = "watermark"

// watermark records, outside the log, how far the log reached. raft-wal takes damage in its last
// segment for a torn write and drops all that follows; only this file can tell the two apart.
//
// It is rewritten in place after each append, which outlives the process, and synced now and then.
// It is never ahead of the log on disk.
type watermark struct {
	file *os.File

	mu              sync.Mutex
	held, committed uint64
	dirty           bool
}

func readWatermark(dir string) (*watermark, error) {
	record, err := readChecked(filepath.Join(dir, watermarkFile))
	if err != nil {
		return nil, err
	} else if len(record) != 16 {
		return nil, errors.New("wrong size")
	}
	return &watermark{held: binary.BigEndian.Uint64(record), committed: binary.BigEndian.Uint64(record[8:])}, nil
}

func openWatermark(dir string) (*watermark, error) {
	w, err := readWatermark(dir)
	if err == nil {
		w.file, err = os.OpenFile(filepath.Join(dir, watermarkFile), os.O_WRONLY, 0)
	}
	return w, err
}

func encodeWatermark(held, committed uint64) []byte {
	return withChecksum(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 20), held), committed))
}

func (w *watermark) setHeld(index uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = index
	return w.write()
}

func (w *watermark) write() error {
	w.dirty = true
	_, err := w.file.WriteAt(encodeWatermark(w.held, w.committed), 0)
	return err
}

// lower must return before the entries past index are deleted.
func (w *watermark) lower(index uint64) error {
	if err := w.setHeld(index); err != nil {
		return err
	}
	return disk.SyncData(w.file)
}

func (w *watermark) sync(committed uint64) (err error) {
	w.mu.Lock()
	if committed > w.committed {
		w.committed = committed
		err = w.write()
	}
	dirty := w.dirty
	w.dirty = false
	w.mu.Unlock()
	if err != nil || !dirty {
		return err
	}
	return disk.SyncData(w.file)
}
