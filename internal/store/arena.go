package store

import "unsafe"

const (
	firstChunkBytes = 4 << 10
	maxChunkBytes   = 256 << 10
)

// arena copies bytes into large chunks. What it holds never moves or changes.
type arena struct {
	chunks  [][]byte
	current span // The part of a chunk that is still free.
	bytes   int
}

// span locates bytes in an arena without a pointer for the garbage collector to follow.
type span struct{ chunk, start, length uint32 }

func (a *arena) add(b []byte) span {
	a.bytes += len(b)
	if len(b) > maxChunkBytes/8 {
		a.chunks = append(a.chunks, append([]byte(nil), b...))
		return span{chunk: uint32(len(a.chunks) - 1), length: uint32(len(b))}
	}
	if len(b) >= int(a.current.length) {
		size := min(firstChunkBytes+a.bytes, maxChunkBytes)
		a.current = span{chunk: uint32(len(a.chunks)), length: uint32(size)}
		a.chunks = append(a.chunks, make([]byte, size))
	}
	s := a.current
	s.length = uint32(copy(a.at(s), b))
	a.current.start += s.length
	a.current.length -= s.length
	return s
}

// at is never nil.
func (a *arena) at(s span) []byte {
	end := s.start + s.length
	return a.chunks[s.chunk][s.start:end:end]
}

func (a *arena) clone(b []byte) []byte { return a.at(a.add(b)) }

// asString shares the bytes, which must not change while the string is in use.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
