package store

import "errors"

// SweepTwice has a sweep look at every ID, and after a pause at every ID again, with what it has learned.
func (s *Store) SweepTwice(pause func()) error {
	learned := presence{}
	sweep := func() error {
		s.cleaner.orphans = newOrphanSweep(s.disk, true)
		s.cleaner.orphans.present = learned
		return s.sweepOrphans()
	}
	err := s.exclusively(sweep)
	pause()
	return errors.Join(err, s.exclusively(sweep))
}

// Freeze sets the overlay aside as a checkpoint does, and keeps it from the disk until thaw is called.
func (s *Store) Freeze() (thaw func()) {
	s.saving.Lock()
	if s.saveFrozen() == nil {
		s.betweenTxns(s.freeze)
	}
	return s.saving.Unlock
}
