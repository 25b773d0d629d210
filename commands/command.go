package commands

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// Format is the version of the commands that this release writes to the log, and the newest that
// it can apply.
const Format = 1

const (
	fingerprintVersion = 1
	// A fingerprint is compared only with the one other under the same principal and command ID.
	fingerprintBytes = 12
)

// NewCommand prepares a checked write for the log. The request has its command ID and its tenant.
func NewCommand(op *Operation, request Request, keyID string) (*Command, error) {
	// The generated encoder writes fields in the order of their numbers, and Check has refused
	// unknown ones and normalized the rest. So equal content gives equal bytes.
	const prefix = 5
	content := make([]byte, prefix+request.SizeVT())
	if _, err := request.MarshalToSizedBufferVT(content[prefix:]); err != nil {
		return nil, err
	}
	// INVARIANT(fingerprint-is-stable): The same operation, scope and fields have the same
	// fingerprint in every release, and others have another.
	content[0] = fingerprintVersion
	binary.BigEndian.PutUint32(content[1:], op.Number)
	sum := sha256.Sum256(content)
	return &Command{Format: Format, Operation: op.Number, KeyId: keyID, Request: content[prefix:], Fingerprint: sum[:fingerprintBytes]}, nil
}

// HashKey returns all that a cluster keeps of a key.
func HashKey(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

// KeyID returns the public ID of the key with this hash.
func KeyID(hash []byte) string { return hex.EncodeToString(hash[:8]) }
