package client

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/keyload/keyload/client/internal/conn"
	"github.com/keyload/keyload/client/internal/worker"
	"github.com/keyload/keyload/commands"
)

// A Projection is a group that keeps documents up to date with its events, a batch at a time.
//
//	summaries := events.Projection("summaries", func(tx *client.Tx, e client.Event[OrderEvent]) error {
//		order := orders.In(tx, e.Stream)
//		order.Put(order.Data.after(e.Data))
//		return nil
//	})
//
// Each event takes effect exactly once, as if in a transaction of its own, and those of one key in
// order. An error or a panic fails the event as in a Handler, and holds up only its key.
//
// The function can run several times for an event, and in a run that does not count, a document
// may seem absent. So it must do nothing but read and decide, and must leave the event as it is.
type Projection[E Typed] struct {
	*Group[E]
	apply func(*Tx, Event[E]) error
}

// Projection names a projection of the whole set. Create it as any group.
func (s *Set[E]) Projection(name string, apply func(tx *Tx, e Event[E]) error) *Projection[E] {
	return s.whole().Projection(name, apply)
}

// Projection names a projection of this log. Create it as any group.
func (l Log[E]) Projection(name string, apply func(tx *Tx, e Event[E]) error) *Projection[E] {
	return &Projection[E]{l.Group(name), apply}
}

// Work projects events until ctx ends, beside any number of other workers. Its Concurrency counts batches.
// In all partitions, the handles of the projection's own client act in each event's partition.
func (p *Projection[E]) Work(ctx context.Context, options ...WorkOption) error {
	config := p.workConfig(ctx, options)
	if err := checkWork(config); err != nil {
		return err
	}
	return worker.RunBatches(ctx, &p.log.client.conn, config, worker.Group(p.name), func(ctx context.Context, b *worker.Batch) {
		p.project(ctx, b, config.Log)
	})
}

// A projected is one event of a batch.
type projected[E Typed] struct {
	Event[E]
	job         *worker.Job
	undecodable error
}

// project settles a batch, in as few transactions as it can. The worker releases what is left over.
func (p *Projection[E]) project(ctx context.Context, b *worker.Batch, log *slog.Logger) {
	events := make([]projected[E], len(b.Jobs))
	for i, job := range b.Jobs {
		events[i].job = job
		events[i].Event, events[i].undecodable = p.log.types.decode(job.Event)
	}
	for limit := len(events); len(events) > 0; {
		f := &fold[E]{projection: p, batch: b, events: events[:min(limit, len(events))], begun: time.Now()}
		err := f.commit(ctx)
		b.Contended += f.rerun.Sub(f.begun)
		switch refused := conn.IsRefusal(err); {
		// INVARIANT(refusal-fails-one-event): A refused commit is halved until it is that of one event.
		case refused && f.covered > 1:
			limit = f.covered / 2
			continue
		case refused:
			f.failures = []failure{{events[0].job, err}}
		case err != nil:
			return
		}
		for _, failed := range f.failures {
			if cause, ok := errors.AsType[*panicked](failed.err); ok {
				log.Error("a handler panicked", "id", failed.job.Event.Id, "stack", string(cause.stack))
			}
			b.Fail(failed.job, failed.err)
		}
		events, limit = slices.DeleteFunc(events[f.covered:], func(e projected[E]) bool { return e.job.Abandoned() }), 2*f.covered
	}
}

const (
	// maxFoldBytes is the size of what a transaction has read and written, past which it takes no more events.
	maxFoldBytes = commands.MaxCommandBytes / 2
	// patience is for how long a transaction loses races before it takes fewer events, to be as quick as its rivals.
	patience = time.Second
)

// A fold is one transaction on the first events of a batch.
type fold[E Typed] struct {
	projection *Projection[E]
	batch      *worker.Batch
	events     []projected[E]
	// When its first run and its last began.
	begun, rerun time.Time

	// Its last run came through so many events, and these are their outcomes.
	covered  int
	done     []*worker.Job
	failures []failure
}

type failure struct {
	job *worker.Job
	err error
}

// commit commits the fold's writes with the acks of the events that are done.
func (f *fold[E]) commit(ctx context.Context) error {
	sent := false
	send := func(effects *commands.CommitRequest, options conn.CallOptions) error {
		err := f.batch.Commit(f.done, effects, options)
		sent = err == nil
		return err
	}
	_, err := (&Client{*f.batch.Conn}).decide(ctx, "", decision{intent: "projection", run: f.run, commit: send})
	if err == nil && !sent && len(f.done) > 0 {
		return send(&commands.CommitRequest{}, conn.CallOptions{})
	}
	return err
}

func (f *fold[E]) run(tx *Tx) error {
	if f.rerun = time.Now(); f.covered > 1 && f.rerun.Sub(f.begun) > patience {
		f.events = f.events[:f.covered/2]
	}
	keys := make([]string, len(f.events))
	for i := range keys {
		keys[i] = f.events[i].job.Key
	}
	for documents := newPrefetcher(slices.Compact(keys)); ; {
		tx.beginSteps(f.projection.log.client, documents)
		f.pass(tx)
		if !documents.guessing() || documents.resolveGuesses(tx) && len(f.failures) == 0 {
			return nil
		}
	}
}

// pass applies events for as long as the next is likely to fit in the commit.
func (f *fold[E]) pass(tx *Tx) {
	f.covered, f.done, f.failures = 0, f.done[:0], nil
	var acks worker.Acks
	stopped, documents, size, growth := map[string]bool{}, tx.steps.documents, 0, 0
	for ; f.covered < len(f.events) && size+growth <= commands.MaxMutations && tx.steps.bytes < maxFoldBytes; f.covered++ {
		e := &f.events[f.covered]
		if stopped[e.job.Key] {
			continue
		}
		err, byTx := e.undecodable, false
		if documents.key = e.job.Key; err == nil {
			byTx, err = tx.step(func() error { return f.projection.apply(tx, e.Event) })
		}
		switch {
		case err == nil:
			f.done = append(f.done, e.job)
			acks.Add(e.job)
		case byTx && len(tx.writes) > 0 && !documents.guessing():
			return // It may be only that a search cannot see the writes of other events, so it begins the next commit.
		default:
			f.failures = append(f.failures, failure{e.job, err})
			stopped[e.job.Key] = e.job.Key != "" && !documents.guessing()
		}
		grown := tx.size() + acks.Len()
		size, growth = grown, max(growth, grown-size)
	}
}
