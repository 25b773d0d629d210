package transport

import (
	"errors"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// stub is the type of an entry that has an index and a term but no content, and must never be sent
// or applied. Nothing else here writes barriers, and Raft hands none to a state machine.
const stub = raft.LogBarrier

// maxLentBytes is the most data that Raft is given with a command. It gathers thousands of entries, whatever
// their size, so larger ones are loaded only when they are sent or applied.
const maxLentBytes = 16 << 10

// logStore is the log as a raft.MonotonicLogStore.
type logStore struct {
	*raftlog.Log
	// forgotten is the last index before an install, which Raft goes on believing in.
	forgotten atomic.Uint64
}

func (*logStore) IsMonotonic() bool { return true }

func (l *logStore) FirstIndex() (uint64, error) { return l.First(), nil }

func (l *logStore) LastIndex() (uint64, error) { return l.Last(), nil }

func (l *logStore) GetLog(index uint64, entry *raft.Log) (err error) {
	if *entry, err = l.Entry(index); err == nil {
		// INVARIANT(backlog-stays-on-disk): The entries that a member has yet to get or to apply take little memory.
		if entry.Type == raft.LogCommand && len(entry.Data) > maxLentBytes {
			entry.Data = nil
		}
		return nil
	}
	*entry = raft.Log{Index: index, Type: stub}
	switch floor := l.Floor(); {
	case !errors.Is(err, raftlog.ErrNotFound):
		// The log has failed. Raft would panic if it could not read an entry that it wants to apply.
	// INVARIANT(floor-has-a-term): A leader can name the entry before its log's start, so a
	// follower that has reached it needs no snapshot.
	case index == floor.Index:
		entry.Term = floor.Term
	// INVARIANT(install-forgets-suffix): After an install Raft keeps its old last index, and takes
	// no entry up to it unless it finds one of another term there.
	case index > floor.Index && index <= l.forgotten.Load():
	default:
		return raft.ErrLogNotFound
	}
	return nil
}

func (l *logStore) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *logStore) StoreLogs(entries []*raft.Log) error {
	err := l.Append(entries...)
	if err == nil {
		l.forgotten.Store(0)
	}
	return err
}

// DeleteRange is only ever given a suffix that the leader has overruled, since Raft takes no
// snapshots of its own here.
func (l *logStore) DeleteRange(from, _ uint64) error { return l.Truncate(from) }

// The keys under which Raft stores its term and its vote.
const (
	keyTerm     = "CurrentTerm"
	keyVoteTerm = "LastVoteTerm"
	keyVote     = "LastVoteCand"
)

// stableStore is the log's stable record as a raft.StableStore. A failure to write is not returned,
// as Raft would panic: it fails the log, after which no message leaves.
type stableStore struct {
	stable   *raftlog.Stable
	voteTerm uint64 // The first half of a vote, not yet stored.
}

func newStableStore(log *raftlog.Log) *stableStore {
	stable := log.Stable()
	// INVARIANT(founding-can-be-repeated): Raft stores the first term and then the first entry, and
	// forms no cluster once it has a term. Nobody votes or leads in that one, so it can be forgotten.
	if log.Last() == 0 && log.Floor().Index == 0 && stable.Get().Term == 1 {
		stable.Update(func(r *raftlog.Record) { r.Term = 0 })
	}
	return &stableStore{stable: stable}
}

func (s *stableStore) SetUint64(key []byte, value uint64) error {
	switch string(key) {
	case keyTerm:
		if value != s.stable.Get().Term {
			s.stable.Update(func(r *raftlog.Record) { r.Term = value })
		}
	case keyVoteTerm:
		// INVARIANT(vote-is-one-write): A crash never pairs a new term with an earlier candidate.
		s.voteTerm = value
	default:
		return errors.ErrUnsupported
	}
	return nil
}

func (s *stableStore) Set(key, value []byte) error {
	if string(key) != keyVote {
		return errors.ErrUnsupported
	}
	s.stable.Update(func(r *raftlog.Record) { r.VoteTerm, r.Vote = s.voteTerm, value })
	return nil
}

func (s *stableStore) GetUint64(key []byte) (uint64, error) {
	switch string(key) {
	case keyTerm:
		return s.stable.Get().Term, nil
	case keyVoteTerm:
		return s.stable.Get().VoteTerm, nil
	}
	return 0, errors.ErrUnsupported
}

func (s *stableStore) Get(key []byte) ([]byte, error) {
	if string(key) != keyVote {
		return nil, errors.ErrUnsupported
	}
	return s.stable.Get().Vote, nil
}
