package importer

import (
	"context"
	"crypto/rand"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/commands"
)

// A Committer gets one commit decided. It retries under the request's own command ID.
type Committer func(context.Context, *commands.CommitRequest) (*commands.Receipt, error)

// Counts are the events that an import has dealt with.
type Counts struct {
	Added int
	Known int // The cluster had them already.
}

// Send commits the plan's events in order, and calls progress after each commit. If the cluster
// refuses an event, the error is a RecordError, and all events before that one are in.
func (p *Plan) Send(ctx context.Context, commit Committer, progress func(Counts)) (Counts, error) {
	group, ctx := errgroup.WithContext(ctx)
	ready := make(chan []entry, 1)
	group.Go(func() error {
		defer close(ready)
		return p.spool.batches(func(batch []entry) bool {
			select {
			case ready <- batch:
				return true
			case <-ctx.Done():
				return false
			}
		})
	})
	s := sender{commit: commit, progress: progress, window: commands.MaxEvents}
	group.Go(func() error {
		// A commit is sent only once the one before it is decided, so that no retry overtakes.
		for batch := range ready {
			if err := s.send(ctx, batch); err != nil {
				return err
			}
		}
		if s.counts.Added+s.counts.Known < p.Events {
			return context.Cause(ctx)
		}
		return nil
	})
	err := group.Wait()
	return s.counts, err
}

type sender struct {
	commit      Committer
	progress    func(Counts)
	counts      Counts
	window      int // how many events to put in the next commit
	incarnation string
}

func (s *sender) send(ctx context.Context, batch []entry) error {
	for len(batch) > 0 {
		part := batch[:min(len(batch), s.window)]
		// INVARIANT(import-uses-fresh-commands): No command ID is used by two runs. A rejection is
		// stored for ever, and would otherwise be replayed after its cause was mended.
		meta := &commands.Meta{CommandId: "import-" + rand.Text(), Incarnation: s.incarnation}
		receipt, err := s.commit(ctx, &commands.CommitRequest{Meta: meta, Mutations: merge(part)})
		switch {
		case err == nil:
			s.count(receipt, len(part))
			batch, s.window = batch[len(part):], min(2*s.window, commands.MaxEvents)
		case !mayConcernOneEvent(err):
			return err
		case len(part) == 1:
			return &RecordError{part[0].line, err}
		default:
			// Halving finds the event at fault, or parts events that cannot share a commit, as
			// those of two domains cannot.
			s.window = len(part) / 2
		}
	}
	return nil
}

func mayConcernOneEvent(err error) bool {
	return errors.Is(err, commands.Conflict) || errors.Is(err, commands.Validation) ||
		errors.Is(err, commands.BudgetExceeded) || errors.Is(err, commands.PermissionDenied)
}

func (s *sender) count(receipt *commands.Receipt, events int) {
	known := 0
	for _, result := range receipt.Results {
		known += int(result.GetSkipped())
	}
	s.counts.Added += events - known
	s.counts.Known += known
	s.incarnation = receipt.GetStamp().GetIncarnation()
	s.progress(s.counts)
}

// merge makes one mutation of each run of entries that go to the same stream or topic.
func merge(entries []entry) []*commands.Mutation {
	mutations := make([]*commands.Mutation, 0, len(entries))
	for len(entries) > 0 {
		first, run := entries[0].mutation, 1
		for run < len(entries) && sameLog(first, entries[run].mutation) {
			run++
		}
		if run > 1 {
			first = joined(entries[:run])
		}
		mutations, entries = append(mutations, first), entries[run:]
	}
	return mutations
}

func sameLog(a, b *commands.Mutation) bool {
	return a.Append.GetStream() == b.Append.GetStream() && a.Append.GetSet() == b.Append.GetSet() &&
		a.Publish.GetTopic() == b.Publish.GetTopic()
}

func joined(run []entry) *commands.Mutation {
	events := make([]*commands.NewEvent, len(run))
	for i, e := range run {
		events[i] = e.mutation.Events()[0]
	}
	if a := run[0].mutation.Append; a != nil {
		return &commands.Mutation{Append: &commands.Append{Set: a.Set, Stream: a.Stream, Events: events, SkipKnown: true}}
	}
	return &commands.Mutation{Publish: &commands.Publish{Topic: run[0].mutation.Publish.Topic, Events: events, SkipKnown: true}}
}
