package raftlog

import (
	"github.com/hashicorp/raft"
	"github.com/hashicorp/raft-wal/types"

	"github.com/keyload/keyload/internal/fault"
)

// Append adds entries, which are on the disk when it returns, except where Options.Overlap lets a
// leader send a command while it syncs it.
func (l *Log) Append(entries ...*raft.Log) error {
	records := make([]types.LogEntry, len(entries))
	for i, e := range entries {
		records[i] = types.LogEntry{Index: e.Index, Data: encodeRecord(e)}
		if e.Type == raft.LogConfiguration {
			l.lastConfiguration.Store(max(e.Index, l.lastConfiguration.Load()))
		}
	}
	unlock := l.lockForAppend()
	if l.mayOverlap(entries) {
		l.unsynced.Store(records[0].Index)
		l.remember(entries)
		go func() {
			defer unlock()
			_ = l.append(records) // Synced reports a failure.
		}()
		return nil
	}
	defer unlock()
	err := l.append(records)
	if err == nil {
		l.remember(entries)
	}
	return err
}

func (l *Log) lockForAppend() (unlock func()) {
	l.appending.Lock()
	_ = l.disk.watched(func() error { l.files.RLock(); return nil }) // A cut can hang too.
	return func() {
		l.files.RUnlock()
		l.unsynced.Store(0)
		l.appending.Unlock()
	}
}

func (l *Log) mayOverlap(entries []*raft.Log) bool {
	return len(entries) == 1 && entries[0].Type == raft.LogCommand && l.options.Overlap != nil && l.options.Overlap() && l.Err() == nil
}

func (l *Log) append(records []types.LogEntry) error {
	return l.write(func() error {
		fault.Point("before-log-write")
		if err := l.segments.append(records); err != nil {
			return err
		}
		fault.Point("after-log-sync")
		return l.disk.withSpace(func() error { return l.watermark.setHeld(records[len(records)-1].Index) })
	})
}

// Synced returns once the stored entries up to index are on the disk, or the log has failed.
func (l *Log) Synced(index uint64) error {
	if first := l.unsynced.Load(); first != 0 && first <= index {
		l.appending.Lock()
		defer l.appending.Unlock()
	}
	return l.Err()
}
