package store

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/keyload/keyload/internal/varint"
)

const checksumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the key too, so that a value is valid in one place only.
func checksum(key, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, payload)
}

// seal appends the checksum to a payload.
func seal(key, payload []byte) []byte {
	return binary.LittleEndian.AppendUint32(payload, checksum(key, payload))
}

// unseal checks a sealed value and returns its payload.
func unseal(key, value []byte) ([]byte, error) {
	end := len(value) - checksumBytes
	// INVARIANT(blocks-are-checksummed): No stored block is used before its checksum has matched.
	if end < 0 || binary.LittleEndian.Uint32(value[end:]) != checksum(key, value[:end]) {
		return nil, corrupt("a block fails its checksum")
	}
	return value[:end:end], nil
}

// appendDeltas writes each number as its distance from the one before.
func appendDeltas(dst []byte, numbers []uint64) []byte {
	var last uint64
	for _, n := range numbers {
		dst, last = binary.AppendUvarint(dst, n-last), n
	}
	return dst
}

// readDeltas appends count numbers, as appendDeltas wrote them, to dst.
func readDeltas(d *varint.Reader, dst []uint64, count uint64) []uint64 {
	var last uint64
	for ; count > 0 && !d.Failed(); count-- {
		last += d.Number()
		dst = append(dst, last)
	}
	return dst
}
