package segment

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/varint"
)

// ErrRevoked is the error of every read from a set that was revoked.
var ErrRevoked = errors.New("this read was ended, as it kept space from a nearly full disk, or stalled while it kept erased bytes")

// Extent locates stored bytes.
type Extent struct{ Segment, Offset, Length uint32 }

// End is the offset after the extent's last byte.
func (e Extent) End() uint32 { return e.Offset + e.Length }

// Class keeps bytes that tend to die together in segments of their own.
type Class uint8

// The classes.
const (
	History Class = iota
	ShortLived
	Values
	Nodes
	IDs
	Survivors // What outlived its first segment.
	classes
)

// Usage describes a segment.
type Usage struct {
	Number uint32
	Size   int64
	// Live and Dead count the bytes of extents, without their frames' headers.
	Live, Dead int64
	// DirtyFrom and DirtyUntil are the first and the last generation in which bytes died that are
	// still legible, or zero. DirtyAt is when the first of them was written.
	DirtyFrom, DirtyUntil uint64
	DirtyAt               time.Time

	file     *file
	legible  []Extent // All of those bytes, unless unlisted.
	unlisted bool
	shared   int // How many of legible belong to earlier sets too.
}

// Scrubbable reports whether Writer.Scrub can make the segment clean.
func (u Usage) Scrubbable() bool { return !u.unlisted }

// Is reports whether two descriptions are of one segment.
func (u Usage) Is(other Usage) bool { return u.file == other.file }

// Remove deletes a segment that the manifest no longer names.
func (u Usage) Remove() error { return u.file.remove() }

// Set is the segments of one generation. It never changes.
type Set struct {
	folder        *Folder
	id            uint64 // In the names of its files, so that two stores' can share a folder for a while.
	generation    uint64
	last          uint32
	heads         [classes]uint32 // The segment that each class goes on in, or zero.
	segments      []Usage         // By number.
	revoked, read atomic.Bool
}

// NewSet returns a set without segments.
func (f *Folder) NewSet() *Set { return &Set{folder: f, id: rand.Uint64()} }

func (s *Set) newFile(number uint32) *file {
	return &file{folder: s.folder, name: fmt.Sprintf("%016x-%08x%s", s.id, number, suffix)}
}

// Append appends the set's part of a manifest.
func (s *Set) Append(dst []byte) []byte {
	dst = varint.Append(dst, s.id, s.generation, uint64(s.last))
	for _, head := range s.heads {
		dst = varint.Append(dst, uint64(head))
	}
	dst = varint.Append(dst, uint64(len(s.segments)))
	for _, u := range s.segments {
		dst = varint.Append(dst, uint64(u.Number), uint64(u.Size), uint64(u.Live), uint64(u.Dead), u.DirtyFrom)
		if u.DirtyFrom != 0 {
			dst = varint.Append(dst, uint64(u.DirtyAt.Unix()))
		}
	}
	return dst
}

// ReadSet reads what Append wrote.
func (f *Folder) ReadSet(d *varint.Reader) *Set {
	s := &Set{folder: f, id: d.Number(), generation: d.Number(), last: uint32(d.Number())}
	for class := range s.heads {
		s.heads[class] = uint32(d.Number())
	}
	for n := d.Number(); n > 0 && !d.Failed(); n-- {
		u := Usage{Number: uint32(d.Number()), Size: int64(d.Number()), Live: int64(d.Number()), Dead: int64(d.Number()), DirtyFrom: d.Number()}
		if u.file = s.newFile(u.Number); u.DirtyFrom != 0 {
			age := max(time.Since(time.Unix(int64(d.Number()), 0)), 0) // The clock may have gone back.
			u.unlisted, u.DirtyUntil, u.DirtyAt = true, s.generation, time.Now().Add(-age)
		}
		s.segments = append(s.segments, u)
	}
	return s
}

// Check makes sure that each segment is there, and long enough.
func (s *Set) Check() error {
	for _, u := range s.segments {
		switch info, err := os.Stat(s.folder.path(u.file.name)); {
		case errors.Is(err, fs.ErrNotExist):
			return Corrupt("segment %s is missing", u.file.name)
		case err != nil:
			return err
		// INVARIANT(short-segment-is-refused): A store with a segment that is cut short does not open.
		case info.Size() < u.Size:
			return Corrupt("segment %s has %d of its %d bytes", u.file.name, info.Size(), u.Size)
		}
	}
	return nil
}

// Generation counts the commits that led to the set.
func (s *Set) Generation() uint64 { return s.generation }

// SameStore reports whether two sets' files may have the same names.
func (s *Set) SameStore(other *Set) bool { return s.id == other.id }

// Segments is read-only, and in the order of their making.
func (s *Set) Segments() []Usage { return s.segments }

// Find returns this set's description of a segment, perhaps of another store, if it has that segment.
func (s *Set) Find(u Usage) (Usage, bool) {
	if !s.Holds(u) {
		return Usage{}, false
	}
	return *s.usage(u.Number), true
}

// Holds reports whether Find would.
func (s *Set) Holds(u Usage) bool {
	own := s.usage(u.Number)
	return own != nil && own.Is(u)
}

func (s *Set) usage(number uint32) *Usage {
	low, high := 0, len(s.segments)
	for low < high { // A comparison function would be given copies.
		if middle := (low + high) / 2; s.segments[middle].Number < number {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low == len(s.segments) || s.segments[low].Number != number {
		return nil
	}
	return &s.segments[low]
}

// Revoke fails all reads from now on, so that the set's segments can be removed or scrubbed.
func (s *Set) Revoke() { s.revoked.Store(true) }

// Revoked reports whether Revoke was called.
func (s *Set) Revoked() bool { return s.revoked.Load() }

// WasRead reports whether the set was read since the last call.
func (s *Set) WasRead() bool { return s.read.Swap(false) }

// Read fills p from the start of an extent.
func (s *Set) Read(p []byte, at Extent) error {
	_, err := s.TryRead(p, at, true)
	return err
}

// TryRead is Read, except that unless it may wait, it reports false in place of waiting for the disk.
// The disk then fetches the bytes, side by side with any others.
func (s *Set) TryRead(p []byte, at Extent, wait bool) (done bool, err error) {
	u := s.usage(at.Segment)
	if u == nil {
		return false, Corrupt("segment %d is not in the manifest", at.Segment)
	}
	if !s.read.Load() {
		s.read.Store(true)
	}
	done, err = u.file.read(p, int64(at.Offset), wait)
	// INVARIANT(revoked-is-not-damaged): What a revoked reader finds missing is never taken for damage.
	if s.revoked.Load() {
		return false, ErrRevoked
	}
	return done, err
}

// Frames visits each frame of a segment, with up to peek of its first bytes. Nothing here is
// checked: the caller must confirm what it finds.
func (s *Set) Frames(u Usage, peek int, visit func(tag uint64, at Extent, start []byte) error) error {
	source := &sequence{set: s, rest: Extent{Segment: u.Number, Length: uint32(u.Size)}}
	r := bufio.NewReaderSize(source, max(bufferBytes, 2*peek))
	for offset := int64(0); offset < u.Size; {
		start, err := r.Peek(int(min(u.Size-offset, int64(peek+2*binary.MaxVarintLen64))))
		if err != nil {
			return err
		}
		d := varint.NewReader(start)
		tag, length := d.Number(), d.Number()
		header := len(start) - len(d.Rest())
		if offset += int64(header); d.Failed() || length > uint64(u.Size-offset) {
			return Corrupt("segment %s has a malformed frame", u.file.name)
		}
		if err := visit(tag, Extent{u.Number, uint32(offset), uint32(length)}, d.Take(min(length, uint64(len(d.Rest()))))); err != nil {
			return err
		}
		if _, err := r.Discard(header + int(length)); err != nil {
			return err
		}
		offset += int64(length)
	}
	return nil
}

// sequence reads an extent from front to back.
type sequence struct {
	set  *Set
	rest Extent
}

func (s *sequence) Read(p []byte) (int, error) {
	n := min(uint32(len(p)), s.rest.Length)
	if n == 0 {
		return 0, io.EOF
	}
	if err := s.set.Read(p[:n], s.rest); err != nil {
		return 0, err
	}
	s.rest.Offset, s.rest.Length = s.rest.Offset+n, s.rest.Length-n
	return int(n), nil
}

func (s *Set) next() *Set {
	next := &Set{folder: s.folder, id: s.id, generation: s.generation + 1, last: s.last, heads: s.heads, segments: slices.Clone(s.segments)}
	for i := range next.segments {
		next.segments[i].shared = len(next.segments[i].legible)
	}
	return next
}
