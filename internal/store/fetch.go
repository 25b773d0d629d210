package store

import (
	"slices"
	"sync"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

const (
	// The disk is given up to this many records at once, and no further one after fetchBytes.
	fetchRecords = 256
	fetchBytes   = 256 << 10
	// gapBytes is how far apart two records may lie and still share a read.
	gapBytes = 512
)

// fetcher is the memory of a fetch.
type fetcher struct {
	wanted [fetchRecords]wanted
	reads  []read
}

var fetchers = sync.Pool{New: func() any { return new(fetcher) }}

// wanted is a record that an overlay has, or else its location.
type wanted struct {
	record []byte
	location
	found bool
	read  int32
}

// read is a stretch of a segment with one or more records.
type read struct {
	at   segment.Extent
	data []byte
	done bool
}

// Fetch implements Reader.
func (r *reader) Fetch(numbers []uint64, visit func(i int, record []byte) bool) error {
	return r.fetch(numbers, nil, func(i int, record []byte, _ bool) bool { return visit(i, record) })
}

var skimBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Skim implements Reader.
func (r *reader) Skim(numbers []uint64, visit func(i int, record []byte) bool) error {
	spare := skimBuffers.Get().(*[]byte)
	defer skimBuffers.Put(spare)
	return r.fetch(numbers, spare, func(i int, record []byte, _ bool) bool { return visit(i, record) })
}

// fetch reads into *spare, unless that is nil. A record is then valid only while it is visited.
func (r *reader) fetch(numbers []uint64, spare *[]byte, visit func(i int, record []byte, shortLived bool) bool) error {
	f := fetchers.Get().(*fetcher)
	defer func() {
		clear(f.wanted[:min(len(numbers), fetchRecords)])
		clear(f.reads)
		fetchers.Put(f)
	}()
	for i := 0; i < len(numbers); {
		group := f.wanted[:min(len(numbers)-i, fetchRecords)]
		if err := r.locateAll(numbers[i:], group); err != nil {
			return err
		}
		for len(group) > 0 {
			count, bytes := f.plan(group)
			if err := r.readAll(f.reads, r.buffer(spare, bytes)); err != nil {
				return err
			}
			for _, w := range group[:count] {
				if w.exists() {
					var err error
					start := w.Offset - f.reads[w.read].at.Offset
					if w.record, err = checkRecord(numbers[i], f.reads[w.read].data[start:start+w.Length]); err != nil {
						return err
					}
				}
				if !visit(i, w.record, w.shortLived) {
					return nil
				}
				i++
			}
			group = group[count:]
		}
	}
	return nil
}

func (r *reader) buffer(spare *[]byte, size int) []byte {
	if spare == nil {
		return r.allocate(size)
	}
	*spare = slices.Grow((*spare)[:0], size)
	return (*spare)[:size]
}

// locateAll first asks for all pages that the disk must fetch, and only then waits for them.
func (r *reader) locateAll(numbers []uint64, group []wanted) (err error) {
	for i := range group {
		w := &group[i]
		*w = wanted{}
		if w.record, w.shortLived, w.found, err = r.recentRecord(numbers[i]); err == nil && !w.found {
			w.location, w.found, err = r.locate(numbers[i], len(group) == 1)
		}
		if err != nil {
			return err
		}
	}
	for i := 0; i < len(group) && err == nil; i++ {
		if !group[i].found {
			group[i].location, _, err = r.locate(numbers[i], true)
		}
	}
	return err
}

// plan chooses the reads for the first records of a group, and returns how many they cover.
func (f *fetcher) plan(group []wanted) (count, bytes int) {
	clear(f.reads)
	for f.reads = f.reads[:0]; count < len(group) && bytes < fetchBytes; count++ {
		w := &group[count]
		if !w.exists() {
			continue
		}
		// Records of both kinds may take turns.
		for w.read = int32(max(len(f.reads)-2, 0)); int(w.read) < len(f.reads) && !near(f.reads[w.read].at, w.Extent); {
			w.read++
		}
		if int(w.read) == len(f.reads) {
			f.reads = append(f.reads, read{at: segment.Extent{Segment: w.Segment, Offset: w.Offset}})
		}
		at := &f.reads[w.read].at
		start, end := min(at.Offset, w.Offset), max(at.End(), w.End())
		bytes += int(end - start - at.Length)
		at.Offset, at.Length = start, end-start
	}
	return count, bytes
}

func near(a, b segment.Extent) bool {
	return a.Segment == b.Segment && b.Offset <= a.End()+gapBytes && a.Offset <= b.End()+gapBytes
}

// readAll, too, first asks for all and then waits.
func (r *reader) readAll(reads []read, buf []byte) (err error) {
	for i := 0; i < len(reads) && err == nil; i++ {
		reads[i].data, buf = buf[:reads[i].at.Length], buf[reads[i].at.Length:]
		reads[i].done, err = r.disk.segments.TryRead(reads[i].data, reads[i].at, len(reads) == 1)
	}
	for i := 0; i < len(reads) && err == nil; i++ {
		if !reads[i].done {
			err = r.disk.segments.Read(reads[i].data, reads[i].at)
		}
	}
	return err
}
