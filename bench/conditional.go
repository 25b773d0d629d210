package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keyload/keyload/commands"
)

// A tagStore is an eventStore whose appends can depend on tags.
type tagStore interface {
	// prepareTags comes before the clock starts.
	prepareTags(ctx context.Context) error
	// appendTagged writes an event with two tags under a new retry ID, and returns its sequence. It
	// returns errLostRace if either tag has another event than those that the writer knows of.
	appendTagged(ctx context.Context, e event, tags [2]tagHead) (uint64, error)
}

// A tagHead is what the writers know of a tag: its number of events, and the sequence of the last.
type tagHead struct {
	name     string
	events   int
	sequence uint64
}

var errLostRace = errors.New("another writer came first")

const customerCount = 100_000

// An event's time of sending has no use here, so it holds its customer and its place among theirs.
const placesOfCustomer = 1_000_000

// runConditional tags each event with an order and a customer, at random. The callers share what has been
// acknowledged, and race. A tag's events are numbered by what their writers knew, so two winners would show.
func runConditional(ctx context.Context, t *trial, store eventStore) (speed, error) {
	if err := store.(tagStore).prepareTags(ctx); err != nil {
		return speed{}, err
	}
	var mu sync.Mutex
	ofOrder, ofCustomer := newTagHeads("order:", streamCount), newTagHeads("customer:", customerCount)
	result, err := t.measure(ctx, func(ctx context.Context, _ int) (int, error) {
		order, customer := rand.IntN(streamCount), rand.IntN(customerCount)
		mu.Lock()
		known := [2]tagHead{ofOrder[order], ofCustomer[customer]}
		mu.Unlock()
		e := event{order, known[0].events + 1, time.Duration(customer*placesOfCustomer + known[1].events + 1)}
		sequence, err := store.(tagStore).appendTagged(ctx, e, known)
		if errors.Is(err, errLostRace) {
			return 0, nil
		}
		mu.Lock()
		defer mu.Unlock()
		for _, head := range []*tagHead{&ofOrder[order], &ofCustomer[customer]} {
			head.events, head.sequence = head.events+1, sequence
		}
		return 1, err
	})
	if err != nil {
		return speed{}, err
	}
	customers := newReadCheck(customerCount)
	err = store.scan(ctx, func(data []byte) {
		e, _ := parseEvent(data)
		customers.see(event{stream: int(e.sent) / placesOfCustomer, revision: int(e.sent) % placesOfCustomer}.data())
	})
	if err = cmp.Or(err, customers.matches(countsOf(ofCustomer))); err != nil {
		return speed{}, fmt.Errorf("among the customers: %w", err)
	}
	return result, checkEvents(ctx, store, countsOf(ofOrder))
}

func newTagHeads(prefix string, count int) []tagHead {
	heads := make([]tagHead, count)
	for i := range heads {
		heads[i].name = prefix + strconv.Itoa(i)
	}
	return heads
}

func countsOf(heads []tagHead) (counts streamHeads) {
	for _, head := range heads {
		counts = append(counts, head.events)
	}
	return counts
}

func (keyloadStore) prepareTags(context.Context) error { return nil }

func (k keyloadStore) appendTagged(ctx context.Context, e event, tags [2]tagHead) (uint64, error) {
	appending, mutations := appendOf(e), make([]*commands.Mutation, 0, 3)
	appending.Append.ExpectedRevision, appending.Append.Events[0].Tags = nil, []string{tags[0].name, tags[1].name}
	for _, tag := range tags {
		query := []*commands.QueryItem{{Tags: []string{tag.name}}}
		mutations = append(mutations, &commands.Mutation{Check: &commands.Check{Sets: []string{orders}, Query: query, After: tag.sequence}})
	}
	receipt, err := call(ctx, k.transport, commands.OpCommit, &commands.CommitRequest{Meta: &commands.Meta{CommandId: newID()}, Mutations: append(mutations, appending)})
	if errors.Is(err, commands.RevisionConflict) {
		return 0, errLostRace
	} else if err != nil {
		return 0, err
	}
	return receipt.Results[len(tags)].GetSequence(), nil
}

// prepareTags makes the index that finds a tag's events guard it too. That takes no lock, no read and no
// serializable transaction. Nothing needs the index on streams then.
func (p postgresStore) prepareTags(ctx context.Context) error {
	return p.exec(ctx, `
		CREATE TABLE tags (tag text, place bigint, sequence bigint NOT NULL, PRIMARY KEY (tag, place));
		ALTER TABLE events DROP CONSTRAINT events_stream_revision_key`)
}

const uniqueViolation = "23505"

func (p postgresStore) appendTagged(ctx context.Context, e event, tags [2]tagHead) (uint64, error) {
	err := p.exec(ctx, `WITH event AS (`+insertEvent+` RETURNING sequence)
		INSERT INTO tags SELECT tag, place, sequence FROM event, (VALUES ($5::text, $6::bigint), ($7, $8)) AS guard (tag, place)`,
		e.name(), e.revision, newID(), e.data(), tags[0].name, tags[0].events+1, tags[1].name, tags[1].events+1)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == uniqueViolation {
		return 0, errLostRace
	}
	return 0, err // Its guard needs no sequence.
}
