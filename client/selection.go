package client

import (
	"context"
	"iter"
	"slices"

	"github.com/keyload/keyload/commands"
)

// A Match describes the events that have one of its types and all of its tags. One of the two may be empty.
type Match struct{ Types, Tags []string }

// Tagged matches the events that have all of these tags.
func Tagged(tags ...string) Match { return Match{Tags: tags} }

// OfType matches the events that have the type of one of these values.
func OfType(examples ...Typed) Match { return Match{}.OfType(examples...) }

// OfType adds the types of these values to the match's.
func (m Match) OfType(examples ...Typed) Match {
	for _, example := range examples {
		m.Types = append(slices.Clip(m.Types), example.EventType())
	}
	return m
}

// A Selection is those events of a set or a topic that fit any of some matches. Reading it costs
// what it returns, however many other events there are.
type Selection[E Typed] struct {
	client       *Client
	types        eventTypes[E]
	sets, topics []string
	query        []*commands.QueryItem
	allowGaps    bool
}

// Matching selects events from all the set's streams. Without a match, it selects every one.
//
//	seats := bookings.Matching(client.Tagged("course:go").OfType(Booked{}, Cancelled{}))
func (s *Set[E]) Matching(matches ...Match) Selection[E] {
	return Selection[E]{client: s.client, types: s.types, sets: []string{s.name}, query: queryOf(matches)}
}

// Matching is that of a Set.
func (t *Topic[E]) Matching(matches ...Match) Selection[E] {
	return Selection[E]{client: t.client, types: t.types, topics: []string{t.topic}, query: queryOf(matches)}
}

func queryOf(matches []Match) []*commands.QueryItem {
	query := make([]*commands.QueryItem, len(matches))
	for i, m := range matches {
		query[i] = &commands.QueryItem{Types: slices.Clone(m.Types), Tags: slices.Clone(m.Tags)}
	}
	return query
}

// AllowGaps derives a selection whose reads pass over purged events. By default they fail with
// HistoryUnavailable, since any of those may have matched.
func (s Selection[E]) AllowGaps() Selection[E] {
	s.allowGaps = true
	return s
}

func (s Selection[E]) request(after uint64, direction string, limit uint32) *commands.ReadEventsRequest {
	return &commands.ReadEventsRequest{Sets: s.sets, Topics: s.topics, Query: s.query, AllowGaps: s.allowGaps, After: after, Direction: direction, Limit: limit}
}

func (s Selection[E]) decoded(pages iter.Seq2[*commands.EventPage, error]) iter.Seq2[Event[E], error] {
	return items(pages, (*commands.EventPage).GetEvents, s.types.decode)
}

// Read yields the events above a sequence, in commit order.
func (s Selection[E]) Read(ctx context.Context, after uint64) iter.Seq2[Event[E], error] {
	return s.decoded(Pages(ctx, s.client, commands.OpReadEvents, s.request(after, "", commands.MaxPageItems)))
}

// ReadBackward yields the events, newest first.
func (s Selection[E]) ReadBackward(ctx context.Context) iter.Seq2[Event[E], error] {
	return s.decoded(Pages(ctx, s.client, commands.OpReadEvents, s.request(0, "backward", 0)))
}

// Follow is like Read, and then yields each new event, across failures of nodes. It ends only with an
// error, such as the context's.
func (s Selection[E]) Follow(ctx context.Context, after uint64) iter.Seq2[Event[E], error] {
	return s.decoded(s.client.Follow(ctx, s.request(after, "", commands.MaxPageItems)))
}

// Check writes nothing, and fails its commit with RevisionConflict if the selection has an event
// above a sequence.
func (s Selection[E]) Check(after uint64) Mutation {
	return s.client.mutation(&commands.Mutation{Check: s.check(s.query, after)}, nil)
}

func (s Selection[E]) check(query []*commands.QueryItem, after uint64) *commands.Check {
	return &commands.Check{Sets: s.sets, Topics: s.topics, Query: query, After: after}
}

// In reads all the events, in commit order, within a transaction. That then depends on no other
// being added. It must come before the transaction adds one itself.
func (s Selection[E]) In(tx *Tx) []Event[E] {
	s.enter(tx)
	var events []Event[E]
	var last *commands.EventPage
	for page, err := range Pages(tx.ctx, tx.reader, commands.OpReadEvents, s.request(0, "", commands.MaxPageItems)) {
		tx.must(err)
		decoded, err := convertAll(page.Events, s.types.decode)
		tx.must(err)
		events, last = append(events, decoded...), page
	}
	s.noteRead(tx, last.Cut, last.Next)
	return events
}

// LastIn is In for the newest event alone. It returns nil if there is none.
func (s Selection[E]) LastIn(tx *Tx) *Event[E] {
	s.enter(tx)
	var first *commands.EventPage
	for page, err := range Pages(tx.ctx, tx.reader, commands.OpReadEvents, s.request(0, "backward", 1)) {
		if tx.must(err); first == nil {
			first = page
			s.noteRead(tx, page.Cut, page.Head)
		}
		if len(page.Events) > 0 {
			event, err := s.types.decode(page.Events[0])
			tx.must(err)
			return &event
		}
	}
	return nil
}

// enter refuses a read that would miss the transaction's own events.
func (s Selection[E]) enter(tx *Tx) {
	if tx.enter(s.client); tx.addedMatch(s.check(s.query, 0)) {
		tx.must(commands.Validation.Errorf("a selection would miss an event that the transaction has added; read before you write"))
	}
}

// noteRead makes a check of each item, so that a lost race shows which one is contended.
func (s Selection[E]) noteRead(tx *Tx, cut *commands.Cut, after uint64) {
	var checks []*commands.Check
	for item := range slices.Chunk(s.query, 1) {
		checks = append(checks, s.check(item, after))
	}
	if checks == nil {
		checks = append(checks, s.check(nil, after))
	}
	// INVARIANT(selections-become-checks): A transaction commits only if no event has joined a selection that it read.
	tx.noteRead(cut, checks...)
}

// addedMatch reports whether the transaction adds an event that a check looks for.
func (tx *Tx) addedMatch(check *commands.Check) bool {
	return slices.ContainsFunc(tx.writes, func(m *commands.Mutation) bool {
		return (slices.Contains(check.Sets, m.Append.GetSet()) || slices.Contains(check.Topics, m.Publish.GetTopic())) &&
			slices.ContainsFunc(m.Events(), func(e *commands.NewEvent) bool { return commands.QueryMatches(check.Query, e.GetType(), e.GetTags()) })
	})
}
