package raftlog

import (
	"slices"

	"github.com/hashicorp/raft"
)

// Recent entries stay in memory, as Raft reads each one back to send or apply it.
const (
	recentEntries = 1024
	recentBytes   = 16 << 20
	// entryOverhead is about what an entry takes in memory beside its data.
	entryOverhead = 128
)

func sizeOf(entry *raft.Log) int { return len(entry.Data) + entryOverhead }

func (l *Log) fromMemory(index uint64) (raft.Log, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index > l.last || l.last-index >= uint64(len(l.recent)) {
		return raft.Log{}, false
	}
	return l.recent[len(l.recent)-1-int(l.last-index)], true
}

// loadUnapplied starts with as many of the entries after the floor as fit, since a node reads each
// of them several times as it starts. Damage is left for that read to find.
func (l *Log) loadUnapplied() {
	var entry raft.Log
	for index := l.last; index > l.floor.Index && l.recentSize < recentBytes && l.read(index, &entry) == nil; index-- {
		l.recent, l.recentSize = append(l.recent, entry), l.recentSize+sizeOf(&entry)
	}
	slices.Reverse(l.recent)
}

func (l *Log) remember(entries []*raft.Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == 0 {
		l.first = entries[0].Index
	}
	for _, e := range entries {
		l.recent, l.recentSize, l.last = append(l.recent, *e), l.recentSize+sizeOf(e), e.Index
	}
	// What loadUnapplied put beyond the usual count goes little by little.
	count := max(recentEntries, len(l.recent)-8*len(entries))
	for len(l.recent) > count || len(l.recent) > 1 && l.recentSize > recentBytes {
		l.recentSize -= sizeOf(&l.recent[0])
		l.recent[0] = raft.Log{}
		l.recent = l.recent[1:]
	}
}
