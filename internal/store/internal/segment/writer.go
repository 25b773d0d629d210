package segment

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/varint"
)

const (
	bufferBytes = 256 << 10
	pageBytes   = 4 << 10
	// scratchBytes keeps the segments that must stay open few.
	scratchBytes = 1 << 30

	// With more dead extents than these, in one segment or in all, they are no longer listed.
	maxLegible      = 2048
	maxLegibleInAll = 1 << 20
)

// Writer makes the next generation of a set. Its first error sticks.
type Writer struct {
	// Bulk keeps full segments out of the system's cache, where they would take the place of what is in use.
	Bulk bool

	before, set  *Set
	segmentBytes int64
	pace         func(bytes int)
	heads        [classes]head
	made         []*file
	legible      int
	written      int64
	err          error
}

// head is the end of the segment that a class is being written to.
type head struct {
	handle  *os.File
	flushed int64
	buf     []byte
}

// NewWriter starts new segments at about segmentBytes, and calls pace after each write.
func (s *Set) NewWriter(segmentBytes int64, pace func(bytes int)) *Writer {
	w := &Writer{before: s, set: s.next(), segmentBytes: segmentBytes, pace: pace}
	if s.folder.scratch {
		w.set.heads, w.segmentBytes = [classes]uint32{}, scratchBytes
	}
	for _, u := range s.segments {
		w.legible += len(u.legible)
	}
	return w
}

// Set is the next generation. It can be read up to the last Flush, and is whole after Sync.
func (w *Writer) Set() *Set { return w.set }

// Written counts the bytes written so far.
func (w *Writer) Written() int64 { return w.written }

// Err returns the first error.
func (w *Writer) Err() error { return w.err }

func (w *Writer) fail(err error) { w.err = cmp.Or(w.err, err) }

// Frame adds a frame of size live bytes, which the caller must fill before it calls again.
func (w *Writer) Frame(class Class, tag uint64, size int) ([]byte, Extent) {
	h := &w.heads[class]
	if len(h.buf)+size > bufferBytes {
		w.flush(h)
	}
	u := w.set.usage(w.set.heads[class])
	if u == nil || u.Size >= w.segmentBytes {
		u = w.startSegment(class)
	} else if h.handle == nil && w.err == nil {
		h.handle, w.err = w.set.folder.openFile(u.file.name, os.O_WRONLY)
		h.flushed = u.Size
	}
	before := len(h.buf)
	h.buf = varint.Append(h.buf, tag, uint64(size))
	start := len(h.buf)
	h.buf = slices.Grow(h.buf, size)[:start+size]
	u.Size, u.Live = u.Size+int64(len(h.buf)-before), u.Live+int64(size)
	return h.buf[start:], Extent{u.Number, uint32(u.Size - int64(size)), uint32(size)}
}

func (w *Writer) startSegment(class Class) *Usage {
	s, h := w.set, &w.heads[class]
	w.finish(h, w.Bulk && class != Nodes)
	s.last++
	s.heads[class] = s.last
	s.segments = append(s.segments, Usage{Number: s.last, file: s.newFile(s.last)})
	u := &s.segments[len(s.segments)-1]
	if h.flushed = 0; w.err == nil {
		w.made = append(w.made, u.file)
		h.handle, w.err = s.folder.create(u.file)
	}
	return u
}

// flush starts the disk on what it writes, so that no sync, here or of the log, meets much at once.
func (w *Writer) flush(h *head) {
	if len(h.buf) > 0 && w.err == nil {
		if _, w.err = h.handle.WriteAt(h.buf, h.flushed); w.err == nil && !w.set.folder.scratch {
			disk.StartWriting(h.handle, h.flushed, int64(len(h.buf)))
		}
		h.flushed, w.written = h.flushed+int64(len(h.buf)), w.written+int64(len(h.buf))
		w.pace(len(h.buf))
	}
	h.buf = h.buf[:0]
}

// Flush makes all frames readable.
func (w *Writer) Flush() error {
	for class := range w.heads {
		w.flush(&w.heads[class])
	}
	return w.err
}

func (w *Writer) finish(h *head, uncache bool) {
	if w.flush(h); h.handle != nil && !w.set.folder.scratch {
		if w.err == nil {
			// INVARIANT(segments-are-synced-first): What a manifest names is on the disk before it is.
			w.err = h.handle.Sync()
		}
		if uncache {
			disk.Uncache(h.handle, 0, h.flushed)
		}
		w.fail(h.handle.Close())
	}
	h.handle = nil
}

// Seal keeps further frames out of a segment. It must come before the first frame.
func (w *Writer) Seal(number uint32) {
	if class := slices.Index(w.set.heads[:], number); class >= 0 {
		w.set.heads[class] = 0
	}
}

// Free says that nothing refers to an extent any more.
func (w *Writer) Free(at Extent) {
	u := w.set.usage(at.Segment)
	if u == nil || u.Live < int64(at.Length) {
		w.fail(Corrupt("segment %d has fewer live bytes than are freed", at.Segment))
		return
	}
	u.Live, u.Dead, u.DirtyUntil = u.Live-int64(at.Length), u.Dead+int64(at.Length), w.set.generation
	if u.DirtyFrom == 0 {
		u.DirtyFrom, u.DirtyAt = w.set.generation, time.Now()
	}
	switch last := len(u.legible) - 1; {
	case u.unlisted:
	// INVARIANT(failed-write-frees-nothing): A generation that is not committed leaves no mark on the one before.
	case last >= u.shared && u.legible[last].End() == at.Offset:
		u.legible[last].Length += at.Length
	case len(u.legible) < maxLegible && w.legible < maxLegibleInAll:
		u.legible = append(u.legible, at)
		w.legible++
	default:
		w.legible -= len(u.legible)
		u.legible, u.unlisted = nil, true
	}
}

// Scrub overwrites the dead bytes of a scrubbable segment with zeros. No reader may be able to
// reach them, and neither may a crash: the manifest that freed them must be durable.
func (w *Writer) Scrub(number uint32) {
	if w.Flush() != nil {
		return
	}
	u := w.set.usage(number)
	handle, err := w.set.folder.openFile(u.file.name, os.O_WRONLY)
	if w.err = err; err != nil {
		return
	}
	zeros := make([]byte, 16*pageBytes)
	for _, at := range slices.SortedFunc(slices.Values(u.legible), func(a, b Extent) int { return cmp.Compare(a.Offset, b.Offset) }) {
		for offset := at.Offset; offset < at.End() && w.err == nil; offset += uint32(len(zeros)) {
			var n int
			n, w.err = handle.WriteAt(zeros[:min(uint32(len(zeros)), at.End()-offset)], int64(offset))
			w.pace(max(n, pageBytes))
		}
		fault.Point("during-scrub")
	}
	w.fail(errors.Join(handle.Sync(), handle.Close()))
	u.DirtyFrom, u.DirtyUntil, u.DirtyAt, u.legible, u.shared = 0, 0, time.Time{}, nil, 0
}

// Sync makes the set durable, and drops and returns its segments without a live byte.
func (w *Writer) Sync() (empty []Usage, err error) {
	for class := range w.heads {
		w.finish(&w.heads[class], false)
	}
	if len(w.made) > 0 && w.err == nil {
		w.err = w.set.folder.Sync()
	}
	w.set.segments = slices.DeleteFunc(w.set.segments, func(u Usage) bool {
		if u.Live == 0 {
			w.Seal(u.Number)
			empty = append(empty, u)
		}
		return u.Live == 0
	})
	return empty, w.err
}

// Abort takes back what was written, which no manifest may name. What it fails to remove, the next
// writer overwrites or the next start removes.
func (w *Writer) Abort() {
	w.fail(os.ErrClosed)
	for class := range w.heads {
		w.finish(&w.heads[class], false)
	}
	for _, made := range w.made {
		_ = made.remove()
	}
	for _, number := range w.before.heads {
		if u := w.before.usage(number); u != nil && !w.set.folder.scratch {
			if info, err := os.Stat(w.set.folder.path(u.file.name)); err == nil && info.Size() > u.Size {
				_ = os.Truncate(w.set.folder.path(u.file.name), u.Size)
			}
		}
	}
}
