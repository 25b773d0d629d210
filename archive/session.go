package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/archive/internal/layout"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode"
)

const (
	// sendEvery leaves most of the archive's two seconds to a slow store or an election.
	sendEvery = 500 * time.Millisecond
	// idleEvery is how often the head of an idle cluster is written, to say that it is still the end.
	idleEvery = 10 * time.Second
)

// errStale ends a session whose head is no longer the store's.
var errStale = errors.New("the archive's head has changed")

// session is one leader's work on the archive, for as long as that follows on from one head.
type session struct {
	*Archiver
	dir layout.Dir
	// sent is the last entry that the store has, in the log or in the base that is on its way.
	sent watch.Counter

	// writing is held to write the head.
	writing sync.Mutex
	head    layout.Head
	// anchored is false while the entries that are sent have no base yet. The head stays as it is meanwhile.
	anchored bool
	logBytes int64
}

// lead archives until the term ends, or the archive must be taken up anew.
func (a *Archiver) lead(term context.Context) error {
	_, standing, err := a.now()
	if err != nil || len(standing.Lineage) == 0 {
		return err
	}
	// INVARIANT(incarnations-are-apart): An incarnation writes only under its own name.
	s := &session{Archiver: a, dir: layout.Dir{Store: a.store, Incarnation: standing.Lineage[len(standing.Lineage)-1]}}
	first, err := s.resume(term, standing)
	if err != nil {
		return err
	}
	s.announce()
	a.report(term, expiring, nil)
	if first == nil {
		a.report(term, takingBase, nil)
	}
	tasks, ctx := errgroup.WithContext(term)
	tasks.Go(func() error { return s.sendLog(ctx) })
	tasks.Go(func() error { return s.keepBases(ctx, first) })
	if err := tasks.Wait(); !errors.Is(err, errStale) && !errors.Is(err, raftnode.ErrCut) {
		return err
	}
	return nil
}

func (a *Archiver) now() (layout.Point, fsm.Standing, error) {
	view, err := a.node.Store().View()
	if err != nil {
		return layout.Point{}, fsm.Standing{}, err
	}
	defer view.Close()
	return pointOf(view)
}

func pointOf(view *store.View) (layout.Point, fsm.Standing, error) {
	standing, err := fsm.StandingOf(view)
	applied := view.Applied()
	return layout.Point{Index: applied.Index, Position: standing.Position, Time: time.Unix(0, applied.Time).UTC()}, standing, err
}

// resume goes on from the store's head. If the log cannot, it returns the state to take a base of.
func (s *session) resume(ctx context.Context, standing fsm.Standing) (first *store.View, err error) {
	if s.head, err = s.dir.Head(ctx); layout.IsDamage(err) {
		s.head = layout.Head{Lineage: standing.Lineage, RestoredAt: standing.RestoredAt, Began: s.node.Now()}
		if s.node.Archive().Index > 0 {
			s.log.Error("the archive has lost what it held; a new base is being taken", "error", err)
			s.head.Gap = s.head.Began
		}
		err = s.dir.PutHead(ctx, s.head)
	}
	if err != nil {
		return nil, err
	}
	if end := s.head.End.Index; end > 0 {
		if err := s.checkOwnHistory(); err != nil {
			return nil, err
		}
		cause := s.checkFollows(ctx)
		if s.anchored = cause == nil; s.anchored {
			s.sent.Set(end)
			return nil, nil
		} else if !errors.Is(cause, raftnode.ErrCut) && !layout.IsDamage(cause) {
			return nil, cause
		}
		// INVARIANT(gap-is-never-hidden): Entries that left the log unsent are made known before a base takes their place.
		s.head.Gap = s.node.Now()
		s.log.Error("the archive has a gap; a new base is being taken", "cause", cause,
			"after_position", s.head.End.Position, "after_time", s.head.End.Time)
	}
	if first, err = s.node.Store().SavedView(); err == nil {
		s.sent.Set(first.Applied().Index)
	}
	return first, err
}

// checkFollows says why the entries after the head's end could not be restored, if they could not.
func (s *session) checkFollows(ctx context.Context) error {
	if _, err := s.node.Applied(s.head.End.Index + 1); errors.Is(err, raftnode.ErrCut) {
		return err
	}
	_, err := s.dir.Base(ctx, s.head.Newest.ID)
	return err
}

// checkOwnHistory finds a cluster that was started from a copy of the folders, or put back to one.
func (s *session) checkOwnHistory() error {
	entry, err := s.node.Applied(s.head.End.Index)
	// INVARIANT(copies-do-not-mix): A cluster adds nothing to a history that is not its own.
	if s.head.End.Index > s.node.AppliedIndex() || err == nil && s.head.EndSum != 0 && s.head.EndSum != xxhash.Sum64(entry.Data) {
		return fmt.Errorf("the archive has a history of incarnation %s, up to position %d, that this cluster does not share: its folders are a copy; give it another archive",
			s.dir.Incarnation, s.head.End.Position)
	}
	return nil
}

// announce tells the cluster what the head says. The caller holds writing, or is alone.
func (s *session) announce() {
	nanoseconds := func(t time.Time) int64 {
		if t.IsZero() {
			return 0
		}
		return t.UnixNano()
	}
	s.node.NoteArchived(func(p *raftnode.ArchiveProgress) {
		h := &s.head
		p.Index, p.Position, p.Time, p.Base, p.Gap = h.End.Index, h.End.Position, nanoseconds(h.End.Time), nanoseconds(h.Newest.Taken), nanoseconds(h.Gap)
		if p.Sent = h.End.Index; !s.anchored {
			p.Sent = s.sent.Load()
		}
	})
}

// writeHead changes the head, in the store first. The caller holds writing.
func (s *session) writeHead(ctx context.Context, change func(*layout.Head)) error {
	next := s.head
	change(&next)
	// INVARIANT(reported-is-archived): A position is reported only once the store has all that restores it.
	if err := s.dir.PutHead(ctx, next); err != nil {
		return err
	}
	s.head = next
	return nil
}

// sendLog keeps the store up with the log.
func (s *session) sendLog(ctx context.Context) error {
	var sentAt time.Time
	for hurried := true; ; {
		began, pause := time.Now(), sendEvery
		if hurried || s.node.AppliedIndex() > s.currentHead().End.Index || time.Since(sentAt) >= idleEvery {
			err := s.sendRound(ctx)
			if errors.Is(err, errStale) || errors.Is(err, raftnode.ErrCut) {
				return err
			} else if s.report(ctx, sendingLog, err); err != nil {
				pause, sentAt = failurePause, time.Time{}
			} else {
				sentAt = began
				s.rounds.Add(1)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.hurry:
			hurried = true
		case <-time.After(pause - time.Since(began)):
			hurried = false
		}
	}
}

func (s *session) currentHead() layout.Head {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.head
}

// sendRound sends all that is applied, and then the head.
func (s *session) sendRound(ctx context.Context) error {
	// An archive that has lost its head, or that somebody else has taken further, is not written on.
	switch stored, err := s.dir.Head(ctx); {
	case layout.IsDamage(err), err == nil && stored.End.Index > s.sent.Load():
		return errStale
	case err != nil:
		return err
	}
	seen := s.node.Now()
	end, _, err := s.now()
	if err != nil {
		return err
	} else if err := s.node.WaitApplied(ctx, end.Index); err != nil {
		return err
	}
	for s.sent.Load() < end.Index {
		if err := s.sendEntries(ctx, end.Index); err != nil {
			return err
		}
	}
	return s.advanceHead(ctx, end, seen)
}

func (s *session) advanceHead(ctx context.Context, end layout.Point, seen time.Time) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if !s.anchored || end.Index < s.head.End.Index {
		s.announce()
		return nil
	}
	err := s.writeHead(ctx, func(h *layout.Head) {
		if end.Index > h.End.Index {
			h.EndSum = 0
			if last, err := s.node.Applied(end.Index); err == nil {
				h.EndSum = xxhash.Sum64(last.Data)
			}
		}
		h.End, h.Seen, h.LogBytes = end, seen, h.LogBytes+s.logBytes
	})
	if err != nil {
		return err
	}
	s.logBytes = 0
	// An archive that was emptied during the round now has a head again, and nothing to restore.
	if _, err = s.dir.Base(ctx, s.head.Newest.ID); layout.IsDamage(err) {
		return errStale
	} else if err == nil {
		s.announce()
	}
	return err
}

// sendEntries sends the next few objects, side by side.
func (s *session) sendEntries(ctx context.Context, through uint64) (err error) {
	var uploads errgroup.Group
	last, bytes := s.sent.Load(), int64(0)
	for started := 0; started < layout.Uploads && last < through && err == nil; started++ {
		var batch *layout.Batch
		if batch, err = s.pack(last, through); err == nil {
			last, bytes = batch.Last, bytes+batch.Bytes
			uploads.Go(func() error { return s.dir.PutBatch(ctx, batch) })
		}
	}
	if err := cmp.Or(uploads.Wait(), err); err != nil {
		return err
	}
	s.sent.Set(last)
	s.logBytes += bytes
	return nil
}

func (s *session) pack(after, through uint64) (*layout.Batch, error) {
	batch := new(layout.Batch)
	for index := after + 1; index <= through && batch.Bytes < layout.ObjectBytes; index++ {
		entry, err := s.node.Applied(index)
		if err != nil {
			return nil, err
		}
		batch.Add(entry)
	}
	return batch, nil
}
