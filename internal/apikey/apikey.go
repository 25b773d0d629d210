// Package apikey derives from a caller's key what the cluster may know of it.
package apikey

import (
	"crypto/sha256"
	"encoding/hex"
)

// Hash returns all that a cluster keeps of a key.
func Hash(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

// ID returns the public ID of the key with this hash.
func ID(hash []byte) string { return hex.EncodeToString(hash[:8]) }
