package streams

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// A search goes through a span for the events of a selection. All that it has passed, it has handed over.
type search struct {
	*selection
	v        *kernel.View
	expected int // How many more events it takes at most.
	full     func() bool
	take     func(*kernel.Resource, *Event)
	refusal  error

	old, recent   span // The parts without postings, and with them.
	searched      []*kernel.Resource
	firstSearched [1]*kernel.Resource // Memory for searched.
}

var searches = kernel.PerRequest[search]()

// search hands the selected events to take, until it is full or the budget is spent, and leaves in rest
// what it has not come to.
func (s *selection) search(v *kernel.View, rest *span, expected int, full func() bool, take func(*kernel.Resource, *Event)) error {
	q := searches.New(v)
	q.selection, q.v, q.expected, q.full, q.take, q.searched = s, v, expected, full, take, q.firstSearched[:0]
	// INVARIANT(old-events-match-too): Events that have no postings yet are found by a scan.
	border := unindexed(v.Partition())
	q.old, q.recent = span{rest.low, min(rest.high, border), rest.backward}, span{max(rest.low, border), rest.high, rest.backward}
	parts := []*span{&q.old, &q.recent}
	if rest.backward {
		slices.Reverse(parts)
	}
	for _, part := range parts {
		if part.empty() {
			continue
		}
		if part == &q.recent {
			q.searchRecent(part)
		} else if s.onlyTagged() {
			part.passAll() // They are older than tags.
		} else {
			q.scan(part)
		}
		if rest.backward {
			rest.high = part.high
		} else {
			rest.low = part.low
		}
		if !part.empty() || q.expected == 0 {
			break
		}
	}
	return q.refusal
}

// visit passes an event, unless the search ends before it.
func (q *search) visit(rest *span, e *Event) bool {
	if q.full() || !q.v.Spend(e.Size) {
		return false
	}
	r := q.source(q.v, e.SourceID)
	if r != nil && !q.maySearch(r) {
		return false
	}
	if rest.pass(e.Sequence); r != nil && q.matches(e) {
		q.take(r, e)
		q.expected--
	} else {
		e.Release()
	}
	return true
}

// maySearch ends the search at a source whose events the caller sees, but not their tags. Leaving those
// out would pass for "no match".
func (q *search) maySearch(r *kernel.Resource) bool {
	if q.named == nil && q.Query != nil {
		q.refusal = q.v.Require(r, q.needs(r))
	}
	return q.refusal == nil
}

// scan looks at every event of the selection's history.
func (q *search) scan(rest *span) {
	h, whole := q.history(q.v).Expecting(q.expected), true
	Walk(q.v, h, max(countThrough(q.v, h, rest.low), h.purged), countThrough(q.v, h, rest.high), rest.backward, func(e *Event) bool {
		whole = q.visit(rest, e)
		return whole
	})
	if whole {
		rest.passAll()
	}
}

// maxTerms leaves a search the budget to get on, once it has looked each term up.
const maxTerms = commands.MaxWork / 2

// searchRecent takes the postings, unless a scan is less work.
func (q *search) searchRecent(rest *span) {
	query := q.Query
	if len(query) == 0 && len(q.Types) > 0 && q.Stream == "" {
		query = []*commands.QueryItem{{Types: q.Types}}
	}
	terms := 0
	for _, item := range query {
		terms += len(item.Types) + len(item.Tags)
	}
	events := rest.high - rest.low
	if len(q.named) == 1 && q.Stream != "" {
		events = min(events, q.history(q.v).Length)
	}
	switch worthwhile := terms > 0 && q.findSources(rest, terms, events); {
	case q.refusal != nil:
	case worthwhile:
		q.seek(rest, matcherOf(q.v, q.searched, query, rest), terms*len(q.searched))
	default:
		q.scan(rest)
	}
}

// findSources gathers those with events in a span, for as long as looking so many terms up in each is
// less work than a scan of so many events.
func (q *search) findSources(within *span, terms int, events uint64) (worthwhile bool) {
	worthwhile, candidates := true, 0
	q.eachCandidate(q.v, func(r *kernel.Resource) bool {
		if r.Stats.Sequence > within.low && q.source(q.v, r.Id) != nil && q.maySearch(r) {
			q.searched = append(q.searched, r)
		}
		candidates++
		lookups := terms * len(q.searched)
		worthwhile = lookups <= maxTerms && uint64(max(lookups, candidates-len(q.named))) <= events
		return worthwhile && q.refusal == nil
	})
	return worthwhile
}

// termsPerRow is how many terms a matcher can combine for the work of one event.
const termsPerRow = 64

// seek looks only at the events that a matcher of so many terms finds.
func (q *search) seek(rest *span, m matcher, terms int) {
	var batch []located
	rank, last := rest.ranks()
	for combined := 0; rank <= last && q.v.Work <= commands.MaxWork && q.v.Err == nil; {
		if len(batch) == 0 {
			rest.passBefore(rank)
		}
		found, next := m.at(rank)
		if base := rest.rank(rank) * blockLength; found&rest.bitsFrom(base) != 0 {
			batch = q.locate(batch, base, found&rest.bitsFrom(base), rest.backward)
		}
		q.v.Work += (combined + terms) / termsPerRow
		rank, combined = next, (combined+terms)%termsPerRow
		// Events are fetched together, but before the next block could spend what that takes.
		if len(batch) >= min(q.expected, largestBatch) || rank > last || q.v.Work+2*terms+len(batch) > commands.MaxWork {
			if len(batch) > 0 && !q.fetch(rest, batch) {
				return
			}
			batch = batch[:0]
		}
	}
	if rank > last {
		rest.passAll()
	} else {
		rest.passBefore(rank)
	}
}

// located is where an event is.
type located struct{ sequence, record uint64 }

// locate adds the events of a block that were found.
func (q *search) locate(batch []located, base, found uint64, backward bool) []located {
	start := base + uint64(bits.TrailingZeros64(found))
	if backward {
		start = base + uint64(bits.Len64(found)) - 1
	}
	q.v.Fail(q.v.Store.List(partitionListOf(q.v.Partition()), start, backward, func(sequence, record uint64) bool {
		if sequence-base >= blockLength {
			return false
		}
		if found&bitOf(sequence) != 0 {
			batch, found = append(batch, located{sequence, record}), found&^bitOf(sequence)
		}
		return found != 0
	}))
	if found != 0 {
		q.v.Damaged("an event that a type or a tag names in partition %q is missing", q.v.Partition().Name)
	}
	return batch
}

// fetch visits events, and reports whether the search goes on.
func (q *search) fetch(rest *span, batch []located) (goesOn bool) {
	goesOn = q.v.Err == nil
	for p, size := q.v.Partition(), 0; goesOn && len(batch) > 0; {
		records := make([]uint64, min(len(batch), q.expected))
		for i := range records {
			records[i] = batch[i].record
		}
		q.v.Fail(q.v.Store.Fetch(records, func(i int, record []byte) bool {
			if size += len(record); size > sharedBytes {
				record = bytes.Clone(record)
			}
			e := decodeEvent(q.v, records[i], record)
			if e == nil || e.Purged() || e.PartitionID != p.Id || e.Sequence != batch[i].sequence {
				q.v.Damaged("event %d of partition %q is missing, or is another", batch[i].sequence, p.Name)
			}
			goesOn = q.v.Err == nil && q.visit(rest, e)
			return goesOn
		}))
		batch, goesOn = batch[len(records):], goesOn && q.v.Err == nil && q.expected > 0
	}
	return goesOn
}
