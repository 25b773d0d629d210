// Package idempotency makes the keys by which a receiver of messages knows a repeat.
package idempotency

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/keyload/keyload/commands"
)

// Key returns 32 hexadecimal digits. No name holds a zero byte.
func Key(tenant, database, partition, queue, id string) string {
	names := make([]byte, 0, 128)
	// INVARIANT(idempotency-keys-differ): Messages of different queues or scopes can share an ID, and a
	// receiver would drop the second as a repeat.
	for _, name := range [...]string{tenant, database, partition, queue, id} {
		names = append(append(names, name...), 0)
	}
	sum := sha256.Sum256(names)
	return hex.EncodeToString(sum[:16])
}

// Unscoped returns the key of a message that was enqueued at version 1. A receiver may have seen it.
func Unscoped(partition, id string) string {
	if partition == "" || partition == commands.Default {
		return Escape(id)
	}
	return Escape(partition) + " " + Escape(id)
}

// Escape percent-encodes what an HTTP header would not carry unchanged, and the percent sign.
func Escape(name string) string {
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if b <= ' ' || b > '~' || b == '%' {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}
