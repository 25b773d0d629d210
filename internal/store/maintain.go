package store

import "time"

const (
	// pacedBytes is what background work writes in a second, unless something waits for it.
	pacedBytes = 64 << 20
	coolEvery  = 10 * time.Second
)

// checkpointAfter is how long writes stay in memory at most: by default, 30 s.
func (o Options) checkpointAfter() time.Duration { return o.SweepAfter / 6 }

// Soon is the wait before each step that removes erased bytes: by default, 5 s.
func (o Options) Soon() time.Duration { return o.SweepAfter / 36 }

// maintain writes checkpoints and cleans, until the store is closed.
func (s *Store) maintain() {
	ticker := time.NewTicker(max(min(s.options.IdleCheckpoint, s.options.Soon())/4, time.Millisecond))
	defer ticker.Stop()
	for cooled := time.Now(); ; {
		if time.Since(cooled) > coolEvery {
			s.folder.Cool()
			cooled = time.Now()
		}
		wake, tick := s.wake, ticker.C
		switch worked, err := s.step(); {
		// INVARIANT(full-disk-loses-nothing): A checkpoint that found no space is kept, and tried again.
		case passes(err):
			wake, tick = nil, time.After(retryEvery)
		case worked && err == nil:
			wake.Notify()
		}
		select {
		case <-s.closing:
			return
		case <-wake:
		case <-tick:
		}
	}
}

// step does a bounded piece of what is due.
func (s *Store) step() (worked bool, err error) {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.measureDisk()
	s.mu.Lock()
	due, before, unwritable := s.checkpointDue(), s.writtenBytes, s.unwritable()
	if s.idle() {
		s.saved = noOverlay()
	}
	s.mu.Unlock()
	if unwritable != nil {
		return false, unwritable
	}
	if due {
		err = s.saveAll()
	}
	// Cleaning must keep up even if checkpoints are always due, and may make the room that one needs.
	for owed := 2 * (s.writtenBytes - before); !s.folder.Scratch(); {
		freed, cleaned, cleanErr := s.clean()
		if worked = worked || cleaned; err == nil {
			err = cleanErr
		}
		if owed -= max(freed, s.options.SegmentBytes/2); !cleaned || cleanErr != nil || owed <= 0 || s.waiting.Load() > 0 {
			break
		}
	}
	return worked || due, err
}

// The caller of these holds mu.
func (s *Store) idle() bool { return time.Since(s.lastWrite) >= s.options.IdleCheckpoint }

func (s *Store) lowOnSpace() bool {
	return s.freeBytes < s.options.MinFreeBytes || s.stalled != nil || s.cleanerStalled != nil
}

func (s *Store) checkpointDue() bool {
	limit := s.options.checkpointAfter()
	if s.erased.pending || s.lowOnSpace() {
		limit = s.options.Soon()
	}
	return s.frozen != nil || s.fill() >= 1 || !s.firstWrite.IsZero() && (s.idle() || time.Since(s.firstWrite) >= limit)
}

func (s *Store) measureDisk() {
	if s.folder.Scratch() {
		return
	}
	if free, err := s.folder.FreeBytes(); err == nil { // Otherwise, a write will tell.
		s.mu.Lock()
		defer s.mu.Unlock()
		s.freeBytes = free
		s.changed.Broadcast()
	}
}

// pacer spreads writes over time, so that they take neither the disk nor a core from the log for long.
func (s *Store) pacer() func(bytes int) {
	next := time.Now()
	return func(bytes int) {
		s.mu.Lock()
		urgent := s.waiting.Load() > 0 || s.fill() >= 0.75 || s.lowOnSpace() || s.folder.Scratch()
		s.mu.Unlock()
		if next = next.Add(time.Duration(bytes) * time.Second / pacedBytes); urgent || time.Until(next) <= 0 {
			next = time.Now()
		} else if wait := time.Until(next); wait > time.Millisecond {
			time.Sleep(min(wait, maxPause))
		}
	}
}

// yielder lets a long read give way to writes. It rests for as long as the writer has been busy, but for
// no more than twice as long as it works, so that it always ends.
func (s *Store) yielder() func() {
	writing, resumed := s.writing.Load(), time.Now()
	return func() {
		if worked := time.Since(resumed); worked > 2*time.Millisecond {
			busy := time.Duration(s.writing.Load() - writing)
			writing += int64(busy)
			time.Sleep(min(busy, 2*worked, maxPause))
			resumed = time.Now()
		}
	}
}
