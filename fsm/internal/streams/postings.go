package streams

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
)

// postingTable files events under terms: their type, and each of their tags. A value has a bit for each
// sequence of a block, so that a frequent term takes next to no room.
var postingTable = kernel.Tables.Claim('T') // partition number, resource number, kind of term, term, block

const blockLength = 64

type termKind byte

const (
	typeTerm termKind = 'y'
	tagTerm  termKind = 'g'
)

// tagCost is what the removal of a tag counts for, in bytes.
const tagCost = 4 << 10

// RemovalCost is the work of purging or erasing the event, in bytes.
func (e *Event) RemovalCost() int { return e.Size + tagCost*len(e.Tags) }

func appendTerm(k kernel.Key, partition, source uint64, kind termKind, term string) kernel.Key {
	return append(append(k, postingTable).Number(partition).Number(source), byte(kind)).Name(term)
}

func appendBlock(term kernel.Key, block uint64) kernel.Key {
	return binary.BigEndian.AppendUint64(term, block)
}

func bitOf(sequence uint64) uint64 { return 1 << (sequence % blockLength) }

func decodeBits(v *kernel.View, value []byte) uint64 {
	if len(value) != 8 {
		v.Damaged("the postings of a type or a tag are malformed")
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

func loadBits(tx *kernel.Txn, k kernel.Key) uint64 {
	if value := tx.Get(k); value != nil {
		return decodeBits(&tx.View, value)
	}
	return 0
}

func saveBits(tx *kernel.Txn, k kernel.Key, bits uint64) {
	if bits == 0 {
		tx.Writes.Delete(k)
	} else {
		tx.Writes.Put(k, binary.BigEndian.AppendUint64(make([]byte, 0, 8), bits))
	}
}

// unindexed returns the last of the sequences whose events have no postings.
func unindexed(p *kernel.Partition) uint64 {
	if p.IndexedFrom == 0 {
		return p.Sequence
	}
	return p.IndexedFrom - 1
}

var postingKeys = kernel.PerView[kernel.Key]()

// addPostings files the event that is about to get the partition's next sequence.
func addPostings(tx *kernel.Txn, source *kernel.Resource, e *commands.NewEvent) {
	if !tx.Follows(rule.EventsHavePostings) {
		return
	}
	p, k := source.Partition, postingKeys.Shared(&tx.View)
	p.IndexedFrom = unindexed(p) + 1
	sequence := p.Sequence + 1
	add := func(kind termKind, term string) {
		*k = appendBlock(appendTerm((*k)[:0], p.Id, source.Id, kind, term), sequence/blockLength)
		bits := bitOf(sequence)
		if source.Stats.Sequence/blockLength == sequence/blockLength { // Otherwise it is the source's first in the block.
			bits |= loadBits(tx, *k)
		}
		saveBits(tx, *k, bits)
	}
	add(typeTerm, e.Type)
	for _, tag := range e.Tags {
		add(tagTerm, tag)
	}
	tx.Visit(2 * len(e.Tags))
}

// A postingSet gathers postings by key, during a walk, when the store takes no write.
type postingSet map[string]uint64

func (s postingSet) add(e *Event, kind termKind, term string) {
	k := appendBlock(appendTerm(make(kernel.Key, 0, 96), e.PartitionID, e.SourceID, kind, term), e.Sequence/blockLength)
	s[string(k)] |= bitOf(e.Sequence)
}

// addEvent adds those that an event has in the store.
func (s postingSet) addEvent(p *kernel.Partition, e *Event) {
	if e.Sequence <= unindexed(p) {
		return
	}
	s.add(e, typeTerm, e.Type)
	for _, tag := range e.Tags {
		s.add(e, tagTerm, tag)
	}
}

func (s postingSet) insert(tx *kernel.Txn) {
	s.change(tx, func(stored, bits uint64) uint64 { return stored | bits })
}

func (s postingSet) remove(tx *kernel.Txn) {
	s.change(tx, func(stored, bits uint64) uint64 { return stored &^ bits })
}

func (s postingSet) change(tx *kernel.Txn, combine func(stored, bits uint64) uint64) {
	for _, k := range slices.Sorted(maps.Keys(s)) {
		saveBits(tx, kernel.Key(k), combine(loadBits(tx, kernel.Key(k)), s[k]))
	}
}
