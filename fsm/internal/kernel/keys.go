package kernel

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
)

// Key names a table entry or a list, or is the content of a digest. Its first byte says which
// kind, and each part after that ends unambiguously.
type Key []byte

// A Namespace gives out first bytes, each to one use. They are stored, and so never change.
type Namespace [256]bool

// The namespaces.
var (
	Tables  Namespace
	Lists   Namespace
	Records Namespace
	Digests Namespace
)

// Claim returns b, for a package-level variable. It panics if b is taken.
func (n *Namespace) Claim(b byte) byte {
	if n[b] {
		panic(fmt.Sprintf("%q is claimed twice", b))
	}
	n[b] = true
	return b
}

// The tables of this package, each with the parts of its keys.
var (
	clusterTable   = Tables.Claim('c') // a letter for each of the single values below
	PrincipalTable = Tables.Claim('a') // name
	KeyTable       = Tables.Claim('k') // key ID
	DatabaseTable  = Tables.Claim('b') // tenant, database
	PartitionTable = Tables.Claim('p') // tenant, database, partition
	ResourceTable  = Tables.Claim('r') // tenant, database, name, kind
	NameTable      = Tables.Claim('n') // resource number
	StatsTable     = Tables.Claim('s') // partition number, resource number
	OccupancyTable = Tables.Claim('o') // resource number, partition number
)

var (
	ClusterKey  = Key{clusterTable, 'c'}
	PositionKey = Key{clusterTable, 'p'}
	numberKey   = Key{clusterTable, 'n'}
)

// NewKey starts a key.
func NewKey(kind byte) Key { return append(make(Key, 0, 48), kind) }

// Number adds a number. Keys do not sort by it.
func (k Key) Number(n uint64) Key { return binary.AppendUvarint(k, n) }

// Name adds a name, which holds no control character, and so no zero byte.
func (k Key) Name(name string) Key {
	// INVARIANT(names-do-not-overlap): No name sees another's data, whatever prefix they share.
	return append(append(k, name...), 0)
}

// Last adds the final part, by which keys sort.
func (k Key) Last(part string) Key { return append(k, part...) }

// end is the first key after all those that start with k.
func (k Key) end() Key {
	end := slices.Clone(k)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

// Digest stands for an ID that is kept for ever.
type Digest [16]byte

func (k Key) Digest() Digest {
	sum := sha256.Sum256(k)
	return Digest(sum[:])
}

// Hash is the half of a digest that the store files its record under.
func (d Digest) Hash() uint64 { return binary.BigEndian.Uint64(d[:]) }

// DigestSuffix is the other half, which the record holds.
type DigestSuffix [8]byte

// Suffix returns that half.
func (d Digest) Suffix() DigestSuffix { return DigestSuffix(d[8:]) }

// CutNumber splits off a number that key.number added.
func CutNumber(parts []byte) (n uint64, rest []byte) {
	n, size := binary.Uvarint(parts)
	return n, parts[max(size, 0):]
}
