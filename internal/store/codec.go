package store

import (
	"encoding/binary"
	"hash/crc32"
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

func appendBytes(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// appendDeltas writes each number as its distance from the one before.
func appendDeltas(dst []byte, numbers []uint64) []byte {
	var last uint64
	for _, n := range numbers {
		dst, last = binary.AppendUvarint(dst, n-last), n
	}
	return dst
}

// decoder consumes fields. Past the first malformed one it yields zeros, and bad is set.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		*d = decoder{bad: true}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		*d = decoder{bad: true}
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) bytes() []byte { return d.take(d.number()) }

// deltas appends count numbers, as appendDeltas wrote them, to dst.
func (d *decoder) deltas(dst []uint64, count uint64) []uint64 {
	var last uint64
	for ; count > 0 && !d.bad; count-- {
		last += d.number()
		dst = append(dst, last)
	}
	return dst
}
