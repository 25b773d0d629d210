package streams

import (
	"encoding/binary"
	"math"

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

// termMatcher reads the postings of one term, several blocks at a time.
type termMatcher struct {
	v      *kernel.View
	within *span
	term   kernel.Key
	ahead  []rankedBits
	isLast bool // Nothing follows ahead.
	buffer [16]rankedBits
}

type rankedBits struct{ rank, bits uint64 }

func (t *termMatcher) at(rank uint64) (bits, next uint64) {
	for len(t.ahead) > 0 && t.ahead[0].rank < rank {
		t.ahead = t.ahead[1:]
	}
	if len(t.ahead) == 0 && !t.isLast {
		t.readAhead(t.within.rank(rank))
	}
	if len(t.ahead) > 0 && t.ahead[0].rank == rank {
		bits, t.ahead = t.ahead[0].bits, t.ahead[1:]
	}
	switch {
	case len(t.ahead) > 0:
		return bits, t.ahead[0].rank
	case t.isLast:
		return bits, noRank
	}
	return bits, rank + 1
}

func (t *termMatcher) readAhead(block uint64) {
	keys := kernel.Span{Prefix: t.term, From: appendBlock(nil, block), To: appendBlock(nil, t.within.high/blockLength+1)}
	if t.within.backward {
		keys = kernel.Span{Prefix: t.term, From: appendBlock(nil, t.within.low/blockLength), To: appendBlock(nil, block+1), Backward: true}
	}
	t.ahead = t.buffer[:0]
	t.v.Spend(0)
	t.v.ScanSpan(keys, func(block, value []byte) bool {
		t.ahead = append(t.ahead, rankedBits{t.within.rank(binary.BigEndian.Uint64(block)), decodeBits(t.v, value)})
		return len(t.ahead) < len(t.buffer)
	})
	t.isLast = len(t.ahead) < len(t.buffer)
}

var termMatchers = kernel.PerRequest[termMatcher]()

// matcherOf returns the matcher of a query over sources.
func matcherOf(v *kernel.View, sources []*kernel.Resource, query []*commands.QueryItem, within *span) matcher {
	var items anyOf
	for _, source := range sources {
		term := func(kind termKind, term string) matcher {
			t := termMatchers.New(v)
			t.v, t.within, t.term = v, within, appendTerm(make(kernel.Key, 0, 16+len(term)), source.Partition.Id, source.Id, kind, term)
			return t
		}
		for _, item := range query {
			var conditions allOf
			for _, tag := range item.Tags {
				conditions = append(conditions, term(tagTerm, tag))
			}
			var types anyOf
			for _, name := range item.Types {
				types = append(types, alternative{matcher: term(typeTerm, name)})
			}
			if types != nil {
				conditions = append(conditions, types)
			}
			items = append(items, alternative{matcher: conditions})
		}
	}
	return items
}
