package kernel

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
	"github.com/google/uuid"
)

// The IDs that the server makes are UUIDs of version 8. Nobody can have guessed one, so it is known to be new.
const (
	uuidLength    = 36
	versionOffset = 14 // In the text.
	numberBits    = 1<<62 - 1
)

var (
	madeID     = Digests.Claim('i') // secret, position, count
	numberedID = Digests.Claim('N') // secret, number, scope
)

func asUUID(d Digest) uuid.UUID {
	d[6], d[8] = d[6]&0x0f|0x80, d[8]&0x3f|0x80
	return uuid.UUID(d)
}

// NewID is how version 1 makes an ID.
func (tx *Txn) NewID() string {
	tx.idsMade++
	return asUUID(append(append(make(Key, 0, 64), madeID), tx.Cluster.Secret...).Number(tx.Position).Number(tx.idsMade).Digest()).String()
}

// NumberedID is the ID of the item that has a number in a scope, in this incarnation. Its first half is a keyed
// hash of both, and its second half holds the number. So it leads to its item with no entry in the ID index, and
// can be recognised once nothing is left of that.
func (v *View) NumberedID(scope Key, number uint64) string {
	id := asUUID(append(append(append(make(Key, 0, 160), numberedID), v.Cluster.Secret...).Number(number), scope...).Digest())
	binary.BigEndian.PutUint64(id[8:], (number^numberMask(scope, id))&numberBits)
	return asUUID(Digest(id)).String()
}

// NumberIn returns the number of a NumberedID of any incarnation. For other IDs it is 0, or arbitrary.
func NumberIn(scope Key, text string) uint64 {
	if len(text) != uuidLength || text[versionOffset] != '8' {
		return 0
	}
	id, err := uuid.Parse(text)
	if err != nil {
		return 0
	}
	return (binary.BigEndian.Uint64(id[8:]) ^ numberMask(scope, id)) & numberBits
}

// numberMask makes the second half as random as the first. It takes no secret, since a restore replaces that.
func numberMask(scope Key, id uuid.UUID) uint64 {
	return xxhash.Sum64(append(append(make(Key, 0, 128), id[:8]...), scope...))
}
