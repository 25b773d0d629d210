package scratch

import (
	"hash/maphash"
	"iter"
	"os"
	"unsafe"
)

// A Key stands for a list of names, within one run of the program.
type Key [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// And returns the key of k's names and one more.
func (k Key) And(name string) Key {
	return k.mix(maphash.String(seeds[0], name), maphash.String(seeds[1], name))
}

// AndBytes is And for bytes.
func (k Key) AndBytes(name []byte) Key {
	return k.mix(maphash.Bytes(seeds[0], name), maphash.Bytes(seeds[1], name))
}

func (k Key) mix(a, b uint64) Key {
	const odd = 0x9e3779b97f4a7c15
	return Key{k[0]*odd + a, k[1]*odd + b}
}

// Buckets is how many parts a HashFile has. A key is in the same part of every one, so two can be
// joined with only the keys of one part in memory.
const Buckets = 512

// blockEntries is how many entries of a bucket go to disk together.
const blockEntries = 128

// A HashFile holds any number of values, partitioned by key. T must hold no pointer. The zero
// HashFile is empty. Its first failure is kept for Err.
type HashFile[T any] struct {
	file    *os.File
	blocks  [Buckets][]uint32 // the numbers of each bucket's blocks in the file
	written uint32
	pending [Buckets][]entry[T]
	err     error
}

type entry[T any] struct {
	key   Key
	value T
}

func bytesOf[T any](block []entry[T]) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&block[0])), len(block)*int(unsafe.Sizeof(block[0])))
}

// Add notes a value under a key, which may have others.
func (h *HashFile[T]) Add(key Key, value T) {
	b := key[0] % Buckets
	if h.pending[b] = append(h.pending[b], entry[T]{key, value}); len(h.pending[b]) < blockEntries {
		return
	}
	if h.file == nil && h.err == nil {
		h.file, h.err = newFile()
	}
	if h.err == nil {
		_, err := h.file.Write(bytesOf(h.pending[b]))
		h.blocks[b], h.written, h.err = append(h.blocks[b], h.written), h.written+1, wrap(err)
	}
	h.pending[b] = h.pending[b][:0]
}

// Bucket yields the entries of one bucket, in the order in which they were added.
func (h *HashFile[T]) Bucket(b int) iter.Seq2[Key, T] {
	return func(yield func(Key, T) bool) {
		yieldAll := func(entries []entry[T]) bool {
			for _, e := range entries {
				if !yield(e.key, e.value) {
					return false
				}
			}
			return true
		}
		var block [blockEntries]entry[T]
		for _, number := range h.blocks[b] {
			buf := bytesOf(block[:])
			if _, err := h.file.ReadAt(buf, int64(number)*int64(len(buf))); err != nil {
				h.err = wrap(err)
			}
			if h.err != nil || !yieldAll(block[:]) {
				return
			}
		}
		yieldAll(h.pending[b])
	}
}

// Pairs yields each value together with the one that was added before it under the same key.
func (h *HashFile[T]) Pairs() iter.Seq2[T, T] {
	return func(yield func(previous, next T) bool) {
		latest := map[Key]T{}
		for b := range Buckets {
			clear(latest)
			for key, next := range h.Bucket(b) {
				if previous, seen := latest[key]; seen && !yield(previous, next) {
					return
				}
				latest[key] = next
			}
		}
	}
}

// Err says whether entries were lost, by any earlier call.
func (h *HashFile[T]) Err() error { return h.err }

// Close frees the disk space.
func (h *HashFile[T]) Close() {
	if h.file != nil {
		_ = h.file.Close()
	}
}
