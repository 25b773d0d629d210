// Package store keeps tables, a journal, lists and an ID index in one bbolt file.
package store

import (
	"errors"
	"time"
)

var (
	// ErrCorrupt is wrapped by every error that comes from damaged data.
	ErrCorrupt = errors.New("stored data is damaged")
	// ErrLocked means that another process has the file open.
	ErrLocked = errors.New("store is in use by another process")
	// ErrFormat means that the file is not a store, or has an unknown version.
	ErrFormat = errors.New("unknown store format")
	// ErrClosed means that the store was closed.
	ErrClosed = errors.New("store is closed")
)

// Options tunes a store. Zero values are the defaults.
type Options struct {
	CheckpointBytes int
	IdleCheckpoint  time.Duration
	OnFailure       func(error)
}

// Mark names the Raft entry up to which the content is applied.
type Mark struct {
	Index, Term uint64
	Time        int64
	ConfigIndex uint64
	Config      []byte
}

// Stats holds sizes for metrics.
type Stats struct{ FileBytes, OverlayBytes int64 }

// Reader reads one consistent state. Returned bytes are read-only, and valid until the View is
// closed or the Txn ends.
type Reader interface {
	// Get returns nil for an absent key; an empty value is not nil.
	Get(key []byte) ([]byte, error)
	// Scan visits from <= key < to in order, until visit returns false. A nil to has no bound.
	Scan(from, to []byte, visit func(key, value []byte) bool) error
	// Record returns journal record n, counted from 1.
	Record(n uint64) ([]byte, error)
	// Records is the number of the last record.
	Records() uint64
	// List visits a list from a position (inclusive, counted from 1).
	List(name []byte, from uint64, backward bool, visit func(position, record uint64) bool) error
	// Find visits every record filed under the hash.
	Find(hash uint64, visit func(record uint64) bool) error
}

// Store is one open store file.
type Store struct{}

// View is the state as of one Publish.
type View struct{ Reader }

// Txn is the single writer.
type Txn struct{ Reader }

func Open(path string, o Options) (*Store, error) { return nil, errors.ErrUnsupported }
func (s *Store) View() (*View, error)             { return nil, errors.ErrUnsupported }
func (s *Store) Begin() (*Txn, error)             { return nil, errors.ErrUnsupported }
func (s *Store) Checkpoint() error                { return errors.ErrUnsupported }
func (s *Store) Applied() Mark                    { return Mark{} }
func (s *Store) Durable() Mark                    { return Mark{} }
func (s *Store) Compact() error                   { return errors.ErrUnsupported }
func (s *Store) Adopt(path string) error          { return errors.ErrUnsupported }
func (s *Store) Close() error                     { return errors.ErrUnsupported }
func (s *Store) Stats() Stats                     { return Stats{} }

func (v *View) Close()     {}
func (v *View) Mark() Mark { return Mark{} }

func (t *Txn) Put(key, value []byte)                       {}
func (t *Txn) Delete(key []byte)                           {}
func (t *Txn) Append(record []byte) uint64                 { return 0 }
func (t *Txn) Rewrite(n uint64, record []byte)             {}
func (t *Txn) Extend(name []byte, position, record uint64) {}
func (t *Txn) Index(hash, record uint64)                   {}
func (t *Txn) Keep()                                       {}
func (t *Txn) Drop()                                       {}
func (t *Txn) Publish(Mark)                                {}
func (t *Txn) Abort()                                      {}
