package commands

import (
	"crypto/sha256"
	"encoding/hex"
)

// HashKey returns all that a cluster keeps of a key.
func HashKey(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

// KeyID returns the public ID of the key with this hash.
func KeyID(hash []byte) string { return hex.EncodeToString(hash[:8]) }
