package raftlog

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/memfault"
)

const stableFile = "votes.db"

var stableKey = []byte("state")

// Record is what a node must remember beside its entries. It is not replicated.
type Record struct {
	Term, VoteTerm uint64
	Vote           []byte
	Enrollment
	// Installed is the index of the last snapshot that replaced the node's state.
	Installed uint64 `json:",omitzero"`
	// Skipped has the commands that the node has refused to run, as its log said.
	Skipped    []logentry.Skip `json:",omitzero"`
	Divergence Divergence      `json:",omitzero"`
}

// Divergence is an entry that the node decided otherwise than other members, if Index is not 0.
type Divergence struct {
	Index, Checksum uint64
	// Dissenters counts the members that had another checksum.
	Dissenters int
	// Outvoted says that a majority of the voters agree on another.
	Outvoted bool `json:",omitzero"`
}

// Enrollment says which cluster a node belongs to, and since when.
type Enrollment struct {
	// Cluster tells apart clusters that share their secrets.
	Cluster string
	// JoinedAt is the index of a committed configuration that held this node, or 0.
	JoinedAt uint64
}

// Stable keeps the Record, with a checksum.
type Stable struct {
	db   *raftboltdb.BoltStore
	disk *fileSystem
	fail func(error)

	writing sync.Mutex
	record  atomic.Pointer[Record]
}

func openBolt(dir string) (*raftboltdb.BoltStore, error) {
	return raftboltdb.New(raftboltdb.Options{Path: filepath.Join(dir, stableFile), BoltOptions: &bbolt.Options{Timeout: time.Second}})
}

func (s *Stable) open(dir string) (err error) {
	if s.db, err = openBolt(dir); err != nil {
		return err
	}
	stored, err := s.db.Get(stableKey)
	if err != nil {
		return err
	}
	encoded, err := checked(stored)
	if err != nil {
		return err
	}
	s.record.Store(new(Record))
	return json.Unmarshal(encoded, s.record.Load())
}

func writeStable(db *raftboltdb.BoltStore, record Record) error {
	encoded, err := json.Marshal(record)
	if err != nil {
		return err
	}
	// INVARIANT(vote-survives-fallback): bbolt silently falls back by one transaction when its
	// newest root is damaged, so the one before must hold the same term and vote.
	for range 2 {
		if err := db.Set(stableKey, withChecksum(encoded)); err != nil {
			return err
		}
	}
	return nil
}

// Get returns the record, whose slices are read-only.
func (s *Stable) Get() Record { return *s.record.Load() }

// Update changes the record durably, or else fails the log. A failed node sends nothing more, so
// nobody learns of a term or vote that was not stored.
func (s *Stable) Update(change func(*Record)) {
	s.writing.Lock()
	defer s.writing.Unlock()
	record := s.Get()
	change(&record)
	err := s.disk.withSpace(func() error { return memfault.Guard(ErrDamaged, func() error { return writeStable(s.db, record) }) })
	if err != nil {
		s.fail(fmt.Errorf("store the term and vote: %w", err))
	}
	s.record.Store(&record)
}

// Enroll stores an enrollment, unless it is stored already.
func (s *Stable) Enroll(e Enrollment) {
	if e != s.Get().Enrollment {
		s.Update(func(r *Record) { r.Enrollment = e })
	}
}
