package store

import (
	"errors"
	"fmt"
	"os"

	"github.com/keyload/keyload/internal/fault"
)

// catchUpRounds bounds how often a compaction chases checkpoints before it holds them up.
const catchUpRounds = 16

var errReplaced = errors.New("the store was replaced meanwhile")

// Compact writes the content to a new file, which takes the place of the old. That returns free
// space to the disk, and leaves nothing of what was replaced, rewritten or deleted before the
// call. Reads and writes go on meanwhile. It needs space for a second copy.
func (s *Store) Compact() error {
	s.compacting.Lock()
	defer s.compacting.Unlock()
	if err := s.compact(); err != nil {
		return fmt.Errorf("compact %s: %w", s.path, err)
	}
	return nil
}

func (s *Store) compact() error {
	if s.isClosed() {
		return ErrClosed
	}
	defer discardLeftovers(s.path)
	spool, err := newSpool(s.path + ".spool")
	if err != nil {
		return err
	}
	defer spool.close()
	builder, err := Build(s.path + ".compact")
	if err != nil {
		return err
	}
	defer builder.Discard()
	view, err := s.startSpooling(spool)
	if err != nil {
		return err
	}
	defer s.stopSpooling()
	origin := view.cursor.file
	load := func(batch []byte) error {
		if err := s.stillOn(origin); err != nil {
			return err
		}
		return builder.Load(batch)
	}
	err = view.Export(load)
	view.Close()
	fault.Point("during-compact")
	for round := 0; err == nil && round < catchUpRounds && spool.behind(); round++ {
		err = spool.drain(load)
	}
	if err = errors.Join(err, builder.store.Checkpoint()); err != nil {
		return err
	}

	s.saving.Lock()
	defer s.saving.Unlock()
	// INVARIANT(compaction-keeps-late-writes): The new file gets every checkpoint that the old one got.
	if err := errors.Join(s.stillOn(origin), spool.drain(load)); err != nil {
		return err
	}
	if err := builder.Finish(s.Durable()); err != nil {
		return err
	}
	return s.replace(builder.path, func(d *disk) { s.disk = d })
}

// startSpooling returns a view of a fresh checkpoint, and has all later ones copied to the spool.
func (s *Store) startSpooling(spool *spool) (*View, error) {
	s.saving.Lock()
	defer s.saving.Unlock()
	if err := s.saveAll(); err != nil {
		return nil, err
	}
	s.spool = spool
	v := &View{reader: reader{cursor: cursor{disk: s.disk.retain()}, records: s.disk.records}}
	v.stack[0] = newOverlay(v.records, 0, noOverlay()).whole()
	return v, nil
}

func (s *Store) stopSpooling() {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.spool = nil
}

func (s *Store) stillOn(f *file) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disk.file != f {
		return errReplaced
	}
	return s.unwritable()
}

// Adopt replaces all content by that of the closed store file at path, which it moves into place.
// Both must be on one file system. Open views keep the old content.
func (s *Store) Adopt(path string) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if s.isClosed() {
		return ErrClosed
	}
	err := s.replace(path, func(d *disk) {
		s.startFrom(d)
		s.failure, s.full = nil, false
	})
	if err != nil {
		return fmt.Errorf("adopt %s: %w", path, err)
	}
	return nil
}

// replace moves a file that opens well over the store's own. The caller holds saving.
func (s *Store) replace(path string, install func(*disk)) error {
	d, err := openDisk(path)
	if err != nil {
		return err
	}
	if err := os.Rename(path, s.path); err != nil {
		d.release()
		return err
	}
	err = syncFolder(s.path)
	old := s.disk
	s.betweenTxns(func() { install(d) })
	old.file.replaced.Store(true)
	old.release()
	if err != nil {
		s.fail(err) // A crash could bring the old file back, and lose what is written to the new.
	}
	return err
}
