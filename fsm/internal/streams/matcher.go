package streams

import (
	"math"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// A matcher finds matching sequences in the postings, a block at a time. It takes blocks by their
// rank, which rises in the direction of the search, and is asked for no rank twice.
type matcher interface {
	// at returns the matches of a block, and the next rank that can have any.
	at(rank uint64) (bits, next uint64)
}

type allOf []matcher

func (all allOf) at(rank uint64) (bits, next uint64) {
	bits = math.MaxUint64
	for _, m := range all {
		own, ownNext := m.at(rank)
		if bits, next = bits&own, max(next, ownNext); bits == 0 && next == noRank {
			break
		}
	}
	return bits, next
}

type anyOf []alternative

type alternative struct {
	matcher
	next uint64
}

func (some anyOf) at(rank uint64) (bits, next uint64) {
	next = noRank
	for i := range some {
		a := &some[i]
		if a.next <= rank {
			var own uint64
			own, a.next = a.at(rank)
			bits |= own
		}
		next = min(next, a.next)
	}
	return bits, next
}

// termMatcher reads the postings of one term, a chunk at a time.
type termMatcher struct {
	term
	v      *kernel.View
	within *span
	ahead  chunk  // In the order of the search.
	until  uint64 // The first rank that is beyond the chunk.
}

func (t *termMatcher) at(rank uint64) (bits, next uint64) {
	if rank >= t.until {
		t.load(t.within.rank(rank))
	}
	for ; len(t.ahead) > 0; t.ahead = t.ahead[1:] {
		switch own := t.within.rank(t.ahead[0].block); {
		case own == rank:
			bits = t.ahead[0].bits
		case own > rank:
			return bits, own
		}
	}
	return bits, t.until
}

func (t *termMatcher) load(block uint64) {
	t.v.Spend(0)
	c, bound := t.chunkAt(t.v, block)
	if t.ahead, t.until = c, noRank; !t.within.backward {
		if bound != open {
			t.until = bound + 1
		}
		return
	}
	if len(c) > 0 && c[0].block > block {
		t.ahead, _ = t.chunkBefore(t.v, block)
	}
	if len(t.ahead) > 0 {
		t.until = t.within.rank(t.ahead[0].block) + 1
		slices.Reverse(t.ahead)
	}
}

var termMatchers = kernel.PerRequest[termMatcher]()

// matcherOf returns the matcher of a query over sources.
func matcherOf(v *kernel.View, sources []*kernel.Resource, query []*commands.QueryItem, within *span) matcher {
	if len(sources) == 1 && len(query) == 1 {
		return itemMatcher(v, sources[0], query[0], within)
	}
	items := make(anyOf, 0, len(sources)*len(query))
	for _, source := range sources {
		for _, item := range query {
			items = append(items, alternative{matcher: itemMatcher(v, source, item, within)})
		}
	}
	return items
}

func itemMatcher(v *kernel.View, source *kernel.Resource, item *commands.QueryItem, within *span) matcher {
	matcherFor := func(kind termKind, name string) matcher {
		t := termMatchers.New(v)
		t.v, t.within = v, within
		t.name(source.Partition.Id, source.Id, kind, name)
		return t
	}
	if len(item.Tags) == 1 && len(item.Types) == 0 {
		return matcherFor(tagTerm, item.Tags[0])
	}
	conditions := make(allOf, 0, len(item.Tags)+1)
	for _, tag := range item.Tags {
		conditions = append(conditions, matcherFor(tagTerm, tag))
	}
	if len(item.Types) == 0 {
		return conditions
	}
	types := make(anyOf, len(item.Types))
	for i, name := range item.Types {
		types[i].matcher = matcherFor(typeTerm, name)
	}
	return append(conditions, types)
}
