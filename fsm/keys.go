package fsm

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// key names a table entry or a list, or is the content of a digest. Its first byte says which
// kind, and each part after that ends unambiguously.
type key []byte

// Tables, each with the parts of its keys. Those of delivery are upper-case, in delivery.go.
const (
	clusterTable   = 'c' // a letter for each of the single values below
	principalTable = 'a' // name
	keyTable       = 'k' // key ID
	databaseTable  = 'b' // tenant, database
	partitionTable = 'p' // tenant, database, partition
	resourceTable  = 'r' // tenant, database, name, kind
	nameTable      = 'n' // resource number
	statsTable     = 's' // partition number, resource number
	occupancyTable = 'o' // resource number, partition number
	retentionTable = 't' // resource number of a topic that has a retention
	headTable      = 'h' // partition number, resource number, stream
	snapshotTable  = 'g' // partition number, resource number, stream
	documentTable  = 'd' // partition number, resource number, ID
	uniqueTable    = 'u' // partition number, resource number, digest of a pointer and a value
)

var (
	clusterKey  = key{clusterTable, 'c'}
	positionKey = key{clusterTable, 'p'}
	numberKey   = key{clusterTable, 'n'}
)

// Lists of events. That of a stream has the key of its head as its name.
const (
	partitionList = 'p' // partition number
	sourceList    = 'r' // partition number, resource number
)

// Digests.
const (
	commandDigest = 'c' // principal, command ID
	eventDigest   = 'e' // partition number, resource number, generation, stream, event ID
	madeID        = 'i' // secret, position, count
)

func newKey(kind byte) key { return append(make(key, 0, 48), kind) }

// number adds a number. Keys do not sort by it.
func (k key) number(n uint64) key { return binary.AppendUvarint(k, n) }

// name adds a name, which holds no control character, and so no zero byte.
func (k key) name(name string) key {
	// INVARIANT(names-do-not-overlap): No name sees another's data, whatever prefix they share.
	return append(append(k, name...), 0)
}

// last adds the final part, by which keys sort.
func (k key) last(part string) key { return append(k, part...) }

// end is the first key after all those that start with k.
func (k key) end() key {
	end := slices.Clone(k)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

// digest stands for an ID that is kept for ever.
type digest [16]byte

func (k key) digest() digest {
	sum := sha256.Sum256(k)
	return digest(sum[:])
}

// hash is the half of a digest that the store files its record under.
func (d digest) hash() uint64 { return binary.BigEndian.Uint64(d[:]) }

// proof is the other half, which the record holds.
type proof [8]byte

func (d digest) proof() proof { return proof(d[8:]) }

// cutNumber splits off a number that key.number added.
func cutNumber(parts []byte) (n uint64, rest []byte) {
	n, size := binary.Uvarint(parts)
	return n, parts[max(size, 0):]
}
