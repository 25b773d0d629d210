package importer

import (
	"context"
	"errors"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/commands"
)

// Counts are the events that an import has dealt with.
type Counts struct {
	Added int
	Known int // The cluster had them already.
}

// DryRun makes the checks that Send would let the cluster's state excuse, as for an empty cluster.
func (p *Plan) DryRun(ctx context.Context) error {
	if p.ambiguity != nil {
		return p.ambiguity
	}
	return p.checkOrigins(ctx, nil)
}

// Send commits the plan's events in order, and calls progress after each commit. If an event is
// refused, the error is a RecordError, and the counts counts the first events of the file, which are in.
func (p *Plan) Send(ctx context.Context, cluster Cluster, progress func(Counts)) (Counts, error) {
	batches, err := p.placedBatches(ctx, cluster)
	if err == nil {
		err = p.checkAmbiguity(ctx, cluster, batches)
	}
	if err != nil {
		return Counts{}, err
	}
	s := sender{plan: p, cluster: cluster, progress: progress, window: commands.MaxEvents}
	for previous := -1; ; previous = s.overlap.last.index {
		if s.overlap, err = p.findOverlap(ctx, cluster, batches); err != nil {
			return s.counts, err
		}
		// INVARIANT(import-notices-rivals): If another import adds the same IDs meanwhile, the files
		// are compared again. Only if that finds nothing new are they left out unseen.
		s.refusesKnown = s.overlap.last.index > previous
		s.counts.Known = -s.counts.Added // They are about to be counted as known.
		if err := s.sendAll(ctx, batches); !errors.Is(err, commands.DuplicateEventID) {
			return s.counts, err
		}
	}
}

// placedBatches returns the plan's events, each in the set where it belongs in this cluster.
func (p *Plan) placedBatches(ctx context.Context, cluster Cluster) (iter.Seq2[[]entry, error], error) {
	if !p.hasFormer && p.options.Format != source.CloudEvents {
		return p.spool.batches(), nil
	}
	placer, err := newPlacer(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return func(yield func([]entry, error) bool) {
		for batch, err := range p.spool.batches() {
			if err == nil {
				err = placer.place(ctx, batch)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}, p.checkOrigins(ctx, placer)
}

// checkAmbiguity lets a line that can be read in two ways pass if an earlier import has settled it.
func (p *Plan) checkAmbiguity(ctx context.Context, cluster Cluster, batches iter.Seq2[[]entry, error]) error {
	if p.ambiguity == nil {
		return nil
	}
	var onLine entry
	for batch, err := range batches {
		if err != nil {
			return err
		}
		for _, e := range batch {
			if e.line <= p.ambiguity.Line {
				onLine = e
			}
		}
		if batch[len(batch)-1].line > p.ambiguity.Line {
			break
		}
	}
	if onLine.mutation != nil {
		if known, err := cluster.hasEntry(ctx, onLine); known || err != nil {
			return err
		}
	}
	return p.ambiguity
}

type sender struct {
	plan         *Plan
	cluster      Cluster
	overlap      *overlap
	refusesKnown bool
	progress     func(Counts)
	counts       Counts
	window       int // how many events to put in the next commit
	incarnation  string
}

func (s *sender) sendAll(ctx context.Context, batches iter.Seq2[[]entry, error]) error {
	group, ctx := errgroup.WithContext(ctx)
	ready := make(chan []entry, 1)
	group.Go(func() error {
		defer close(ready)
		for batch, err := range batches {
			if err != nil {
				return err
			}
			select {
			case ready <- slices.DeleteFunc(batch, func(e entry) bool { return s.plan.deleted.has(e.index) }):
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return nil
	})
	group.Go(func() error {
		// A commit is sent only once the one before it is decided, so that no retry overtakes.
		for batch := range ready {
			if err := s.send(ctx, batch); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (s *sender) send(ctx context.Context, batch []entry) error {
	for len(batch) > 0 {
		part := batch[:min(len(batch), s.window)]
		added, err := s.commit(ctx, s.mutations(part))
		switch {
		case err == nil:
			s.counts.Added, s.counts.Known = s.counts.Added+added, s.counts.Known+len(part)-added
			s.progress(s.counts)
			batch, s.window = batch[len(part):], min(2*s.window, commands.MaxEvents)
		case !mayConcernOneEvent(err):
			return err
		case errors.Is(err, commands.Conflict) && useFormerBody(part):
		case len(part) == 1:
			return &RecordError{Line: part[0].line, Err: err}
		default:
			// Halving finds the event at fault, or parts events that cannot share a commit, as
			// those of two domains cannot.
			s.window = len(part) / 2
		}
	}
	return nil
}

// useFormerBody reports whether part is one event that the first release read otherwise. Its ID is
// taken, so sending it as it was then can only find it known.
//
// INVARIANT(import-knows-former-content): A record is no conflict because it is read better now.
func useFormerBody(part []entry) bool {
	if len(part) > 1 || part[0].former == nil {
		return false
	}
	part[0].mutation, part[0].former = part[0].former, nil
	return true
}

func mayConcernOneEvent(err error) bool {
	return errors.Is(err, commands.Conflict) || errors.Is(err, commands.Validation) ||
		errors.Is(err, commands.BudgetExceeded) || errors.Is(err, commands.PermissionDenied)
}

func (s *sender) commit(ctx context.Context, mutations []*commands.Mutation) (added int, err error) {
	if len(mutations) == 0 {
		return 0, nil
	}
	// INVARIANT(import-uses-fresh-commands): No command ID is used by two runs. A refusal is stored,
	// and would otherwise be replayed after its cause was mended.
	meta := &commands.Meta{Incarnation: s.incarnation}
	receipt, err := call(ctx, s.cluster, commands.OpCommit, &commands.CommitRequest{Meta: meta, Mutations: mutations})
	if err != nil {
		return 0, err
	}
	s.incarnation = receipt.GetStamp().GetIncarnation()
	for i, m := range mutations {
		added += len(m.Events()) - int(receipt.Results[i].GetSkipped())
	}
	return added, nil
}

// mutations leaves out the entries that are known to be in, and gives the first of each run that
// goes to one stream or topic the events of the whole run.
func (s *sender) mutations(entries []entry) []*commands.Mutation {
	mustBeNew := func(e *entry) bool { return s.refusesKnown && e.chain != nil && e.index > s.overlap.last.index }
	mutations, events := make([]*commands.Mutation, 0, len(entries)), make([]*commands.NewEvent, 0, len(entries))
	var first *entry // of the run
	endRun := func() {
		if m := first.mutation; m.Append != nil {
			m.Append.Events, m.Append.SkipKnown = events, !mustBeNew(first)
		} else {
			m.Publish.Events, m.Publish.SkipKnown = events, !mustBeNew(first)
		}
		mutations, events = append(mutations, first.mutation), events[len(events):]
	}
	for i := range entries {
		e := &entries[i]
		if s.plan.repeated.has(e.index) || s.overlap.present.has(e.index) {
			continue
		}
		if len(events) > 0 && (logOf(e.mutation) != logOf(first.mutation) || mustBeNew(e) != mustBeNew(first)) {
			endRun()
		}
		if events = append(events, e.event()); len(events) == 1 {
			first = e
		}
	}
	if len(events) > 0 {
		endRun()
	}
	return mutations
}
