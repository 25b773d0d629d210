package raftlog

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/keyload/keyload/internal/memfault"
)

const stableFile = "votes.db"

var stableKey = []byte("state")

// The keys under which Raft stores its term and its vote.
const (
	keyTerm     = "CurrentTerm"
	keyVoteTerm = "LastVoteTerm"
	keyVote     = "LastVoteCand"
)

// Standing is what a node must remember about its place in a cluster.
type Standing struct {
	// Cluster tells apart clusters that share their secrets.
	Cluster string
	// JoinedAt is the index of a committed configuration that held this node, or 0.
	JoinedAt uint64
}

type stableState struct {
	Term, VoteTerm uint64
	Vote           []byte
	Standing
}

// Stable is Raft's stable store, kept as one checksummed record.
type Stable struct {
	db   *raftboltdb.BoltStore
	disk *disk
	fail func(error)

	writing  sync.Mutex
	voteTerm uint64 // The first half of a vote, not yet stored.

	mu    sync.Mutex
	state stableState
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
	record, err := checked(stored)
	if err != nil {
		return err
	}
	return json.Unmarshal(record, &s.state)
}

func writeStable(db *raftboltdb.BoltStore, state stableState) error {
	record, err := json.Marshal(state)
	if err != nil {
		return err
	}
	// INVARIANT(vote-survives-fallback): bbolt silently falls back by one transaction when its
	// newest root is damaged, so the one before must hold the same term and vote.
	for range 2 {
		if err := db.Set(stableKey, withChecksum(record)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stable) current() stableState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// update reports a failure through fail alone: Raft would panic at an error. The failed node sends
// nothing more, so nobody learns of a term or vote that was not stored.
func (s *Stable) update(change func(*stableState)) {
	s.writing.Lock()
	defer s.writing.Unlock()
	state := s.current()
	change(&state)
	err := s.disk.withSpace(func() error { return memfault.Guard(ErrDamaged, func() error { return writeStable(s.db, state) }) })
	if err != nil {
		s.fail(fmt.Errorf("store the term and vote: %w", err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
}

// Standing returns what SetStanding last stored.
func (s *Stable) Standing() Standing { return s.current().Standing }

// SetStanding stores the node's standing durably.
func (s *Stable) SetStanding(standing Standing) {
	if standing != s.Standing() {
		s.update(func(state *stableState) { state.Standing = standing })
	}
}

// SetUint64 implements raft.StableStore.
func (s *Stable) SetUint64(key []byte, value uint64) error {
	switch string(key) {
	case keyTerm:
		if value != s.current().Term {
			s.update(func(state *stableState) { state.Term = value })
		}
	case keyVoteTerm:
		// INVARIANT(vote-is-one-write): A crash never pairs a new term with an earlier candidate.
		s.voteTerm = value
	default:
		return errors.ErrUnsupported
	}
	return nil
}

// Set implements raft.StableStore.
func (s *Stable) Set(key, value []byte) error {
	if string(key) != keyVote {
		return errors.ErrUnsupported
	}
	s.update(func(state *stableState) { state.VoteTerm, state.Vote = s.voteTerm, value })
	return nil
}

// GetUint64 implements raft.StableStore.
func (s *Stable) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case keyTerm:
		return s.current().Term, nil
	case keyVoteTerm:
		return s.current().VoteTerm, nil
	}
	return 0, errors.ErrUnsupported
}

// Get implements raft.StableStore.
func (s *Stable) Get(key []byte) ([]byte, error) {
	if string(key) != keyVote {
		return nil, errors.ErrUnsupported
	}
	return s.current().Vote, nil
}
