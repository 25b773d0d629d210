package streams

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
)

// tagCost is what the removal of a tag counts for, in bytes.
const tagCost = 4 << 10

// RemovalCost is the work of purging or erasing the event, in bytes.
func (e *Event) RemovalCost() int { return e.Size + tagCost*len(e.Tags) }

// unindexed returns the last of the sequences whose events have no postings.
func unindexed(p *kernel.Partition) uint64 {
	if p.IndexedFrom == 0 {
		return p.Sequence
	}
	return p.IndexedFrom - 1
}

var writtenTerms = kernel.PerView[term]()

// addPostings files the event that is about to get the partition's next sequence under its type and its tags.
func addPostings(tx *kernel.Txn, source *kernel.Resource, e *commands.NewEvent) {
	if !tx.Follows(rule.EventsHavePostings) {
		return
	}
	p, t := source.Partition, writtenTerms.Shared(&tx.View)
	p.IndexedFrom = unindexed(p) + 1
	add := func(kind termKind, name string) {
		t.name(p.Id, source.Id, kind, name)
		t.change(tx, (p.Sequence+1)/blockLength, bitOf(p.Sequence+1), 0)
	}
	add(typeTerm, e.Type)
	for _, tag := range e.Tags {
		add(tagTerm, tag)
	}
	tx.Visit(2 * len(e.Tags))
}

// A postingSet gathers the bits of some words during a walk, when the store takes no write.
type postingSet map[wordName]uint64

type wordName struct {
	term  string // The key of its open chunk.
	block uint64
}

func (s postingSet) add(tx *kernel.Txn, e *Event, kind termKind, name string) {
	t := writtenTerms.Shared(&tx.View)
	t.name(e.PartitionID, e.SourceID, kind, name)
	s[wordName{string(t.key), e.Sequence / blockLength}] |= bitOf(e.Sequence)
}

// addEvent adds those that an event has in the store.
func (s postingSet) addEvent(tx *kernel.Txn, p *kernel.Partition, e *Event) {
	if e.Sequence <= unindexed(p) {
		return
	}
	s.add(tx, e, typeTerm, e.Type)
	for _, tag := range e.Tags {
		s.add(tx, e, tagTerm, tag)
	}
}

func (s postingSet) insert(tx *kernel.Txn) {
	s.each(tx, func(t *term, w word) { t.change(tx, w.block, w.bits, 0) })
}

func (s postingSet) remove(tx *kernel.Txn) {
	s.each(tx, func(t *term, w word) { t.change(tx, w.block, 0, w.bits) })
}

// each goes in one order on every replica, since that decides where chunks end.
func (s postingSet) each(tx *kernel.Txn, visit func(*term, word)) {
	t := writtenTerms.Shared(&tx.View)
	for _, name := range slices.SortedFunc(maps.Keys(s), func(a, b wordName) int {
		return cmp.Or(strings.Compare(a.term, b.term), cmp.Compare(a.block, b.block))
	}) {
		t.key = append(t.key[:0], name.term...)
		visit(t, word{name.block, s[name]})
	}
}
