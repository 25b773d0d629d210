package raftlog

import (
	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/fault"
)

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore. The entries are on the disk when it returns, except where
// Options.Overlap lets a leader send a command while it syncs it.
func (l *Log) StoreLogs(entries []*raft.Log) error {
	records := make([]*raft.Log, len(entries))
	for i, e := range entries {
		records[i] = &raft.Log{Index: e.Index, Term: e.Term, Type: e.Type, Data: e.Data, Extensions: checksum(e)}
	}
	l.appending.Lock()
	_ = l.disk.watched(func() error { l.files.RLock(); return nil }) // A cut can hang too.
	if len(records) > 1 || records[0].Type != raft.LogCommand || l.options.Overlap == nil || !l.options.Overlap() || l.Err() != nil {
		return l.append(records)
	}
	l.unsynced.Store(records[0].Index)
	l.remember(records)
	go func() { _ = l.append(records) }() // Synced reports a failure.
	return nil
}

// append releases the locks that StoreLogs took.
func (l *Log) append(records []*raft.Log) error {
	defer l.appending.Unlock()
	defer l.unsynced.Store(0)
	defer l.files.RUnlock()
	return l.write(func() error {
		fault.Point("before-log-write")
		if err := l.wal.StoreLogs(records); err != nil {
			return err
		}
		fault.Point("after-log-sync")
		last := l.remember(records)
		return l.disk.withRoom(func() error { return l.watermark.setHeld(last) })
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

func (l *Log) remember(entries []*raft.Log) (last uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == 0 {
		l.first = entries[0].Index
	}
	for _, e := range entries {
		if e.Index > l.last {
			l.recent, l.recentSize, l.last = append(l.recent, *e), l.recentSize+len(e.Data), e.Index
		}
	}
	for len(l.recent) > recentEntries || len(l.recent) > 1 && l.recentSize > recentBytes {
		l.recentSize -= len(l.recent[0].Data)
		l.recent[0] = raft.Log{}
		l.recent = l.recent[1:]
	}
	l.forgotten = 0
	return l.last
}
