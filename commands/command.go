package commands

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"sync"
)

// Format is the version of the commands that this release writes to the log, and the newest that
// it can apply.
const Format = 1

const (
	fingerprintVersion = 1
	// A fingerprint is compared only with the one other under the same principal and command ID.
	fingerprintBytes = 12
)

var contents = sync.Pool{New: func() any { return new([]byte) }}

// EncodeCommand returns a checked write as it stands in the log. The request has its command ID and
// its tenant. Only keys/create has a newKeyHash.
func EncodeCommand(op *Operation, request Request, keyID string, newKeyHash []byte) []byte {
	content := contents.Get().(*[]byte)
	defer contents.Put(content)
	// INVARIANT(fingerprint-is-stable): The same operation, scope and fields have the same
	// fingerprint in every release, and others have another.
	prefix := binary.BigEndian.AppendUint32(append((*content)[:0], fingerprintVersion), op.Number)
	// The generated encoder writes fields in the order of their numbers, and Check has refused
	// unknown ones and normalized the rest. So equal content gives equal bytes.
	*content = AppendMessage(prefix, request)
	sum := sha256.Sum256(*content)
	command := Command{
		Format: Format, Operation: op.Number, KeyId: keyID, NewKeyHash: newKeyHash,
		Request: (*content)[len(prefix):], Fingerprint: sum[:fingerprintBytes],
	}
	encoded, _ := command.MarshalVT() // It has no way to fail.
	return encoded
}

// HashKey returns all that a cluster keeps of a key.
func HashKey(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

// KeyID returns the public ID of the key with this hash.
func KeyID(hash []byte) string { return hex.EncodeToString(hash[:8]) }
