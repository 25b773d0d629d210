package store

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math/bits"
	"slices"

	"github.com/keyload/keyload/internal/store/internal/segment"
	"github.com/keyload/keyload/internal/store/internal/tree"
	"github.com/keyload/keyload/internal/varint"
)

// Records lie in segments, each after its checksum. The tree has a page for each stretch of
// pageLength numbers that still has a record, which says where they are.
const (
	pageLength = 64
	// frameBytes is about the most that one frame of records holds.
	frameBytes = 128 << 10
)

func pageKey(dst []byte, page uint64) []byte { return numberedKey(dst, spaceJournal, page) }

func recordChecksum(n uint64, record []byte) uint32 {
	// INVARIANT(records-know-their-number): A record read under another number fails its checksum.
	return crc32.Update(uint32(n)^uint32(n>>32)^0x9E3779B9, castagnoli, record)
}

func checkRecord(n uint64, stored []byte) ([]byte, error) {
	record := stored[checksumBytes:len(stored):len(stored)]
	if binary.LittleEndian.Uint32(stored) != recordChecksum(n, record) {
		return nil, corrupt("record %d fails its checksum", n)
	}
	return record, nil
}

// location is where a record is stored. That of a removed record is zero.
type location struct {
	segment.Extent
	shortLived bool
}

func (l location) exists() bool { return l.Length != 0 }

// page is the locations of a stretch of records. As stored, it is a bit for each that exists, and then
// their lengths. A record lies right after the last of its kind, unless its segment and offset follow.
type page [pageLength]location

func (p *page) append(dst []byte) []byte {
	var (
		held uint64
		last [2]segment.Extent
	)
	start := len(dst)
	dst = binary.LittleEndian.AppendUint64(dst, 0)
	for slot, l := range p {
		if !l.exists() {
			continue
		}
		kind := varint.Bool(l.shortLived)
		elsewhere := l.Segment != last[kind].Segment || l.Offset != last[kind].End()
		if dst = binary.AppendUvarint(dst, uint64(l.Length-checksumBytes)<<2|kind<<1|varint.Bool(elsewhere)); elsewhere {
			dst = varint.Append(dst, uint64(l.Segment), uint64(l.Offset))
		}
		held, last[kind] = held|1<<slot, l.Extent
	}
	binary.LittleEndian.PutUint64(dst[start:], held)
	return dst
}

// heldIn returns the bits of a stored page, which may be nil.
func heldIn(value []byte) uint64 {
	if len(value) < 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(value)
}

// pageReader decodes a page only as far as it must.
type pageReader struct {
	open   bool
	number uint64
	value  []byte

	decoded int // How many of its records.
	offset  int
	last    [2]segment.Extent
	kind    uint64
}

func (p *pageReader) at(slot uint64) (location, error) {
	held := heldIn(p.value)
	if held>>slot&1 == 0 {
		return location{}, nil
	}
	wanted := bits.OnesCount64(held << (63 - slot))
	if p.decoded > wanted || p.decoded == 0 {
		p.decoded, p.offset, p.last = 0, 8, [2]segment.Extent{}
	}
	d := varint.NewReader(p.value[p.offset:])
	for ; p.decoded < wanted; p.decoded++ {
		head := d.Number()
		p.kind = head >> 1 & 1
		at := &p.last[p.kind]
		if at.Offset, at.Length = at.End(), uint32(head>>2)&(1<<31-1)+checksumBytes; head&1 == 1 {
			at.Segment, at.Offset = uint32(d.Number()), uint32(d.Number())
		}
	}
	if p.offset = len(p.value) - len(d.Rest()); d.Failed() {
		p.decoded = 0
		return location{}, corrupt("malformed page of the journal")
	}
	return location{p.last[p.kind], p.kind == 1}, nil
}

// locate finds a stored record. Unless it may wait, it reports false in place of waiting for the disk.
func (r *reader) locate(n uint64, wait bool) (l location, done bool, err error) {
	if !r.page.open || r.page.number != n/pageLength {
		r.probe = pageKey(r.probe[:0], n/pageLength)
		value, done, err := r.journal.TryGet(&r.disk.tree, r.probe, wait)
		if !done {
			return location{}, false, err
		}
		r.page = pageReader{open: true, number: n / pageLength, value: value}
	}
	l, err = r.page.at(n % pageLength)
	return l, err == nil, err
}

// pages visits the stored pages from one on, with the bits of their records.
func (c *checkpoint) pages(from uint64, visit func(page, held uint64) bool) error {
	cursor := c.tree.Cursor()
	for err := cursor.Seek(pageKey(nil, from), false); ; err = cursor.Next(false) {
		key := cursor.Key()
		if len(key) != 9 || key[0] != spaceJournal {
			return err
		}
		if value, err := cursor.Value(nil); err != nil || !visit(binary.BigEndian.Uint64(key[1:]), heldIn(value)) {
			return err
		}
	}
}

// journalWriter changes records, in the order of their numbers.
type journalWriter struct {
	*update
	open   bool
	number uint64
	page   page

	waiting [2][]numberedRecord // For their frames, by kind.
	bytes   int
	scratch []byte
}

type numberedRecord struct {
	n      uint64
	record []byte
}

// set replaces or adds a record, or removes it if it is nil. It keeps the bytes until writeFrames.
func (j *journalWriter) set(n uint64, record []byte, shortLived bool) {
	if !j.open || j.number != n/pageLength {
		j.close()
		j.open, j.number, j.page = true, n/pageLength, page{}
		for slot := uint64(0); slot < pageLength && j.number*pageLength+slot <= j.old.records && j.old.records > 0; slot++ {
			l, _, err := j.old.locate(j.number*pageLength+slot, true)
			j.page[slot] = l
			j.ok(err)
		}
	}
	if l := &j.page[n%pageLength]; l.exists() {
		// INVARIANT(replaced-records-are-freed): The bytes of a record that is rewritten or removed count as dead.
		j.w.Free(l.Extent)
		*l = location{}
		j.next.removed++
	}
	if record == nil {
		return
	}
	j.next.removed--
	kind := varint.Bool(shortLived)
	j.waiting[kind] = append(j.waiting[kind], numberedRecord{n, record})
	if j.bytes += len(record); j.bytes >= frameBytes {
		j.writeFrames()
	}
}

// extend raises the number of the last record. Until they are set, the new ones count as removed.
func (j *journalWriter) extend(last uint64) {
	j.next.records, j.next.removed = last, j.next.removed+last-j.next.records
}

func (j *journalWriter) writeFrames() {
	for kind, records := range j.waiting {
		size := 0
		for _, r := range records {
			size += checksumBytes + len(r.record)
		}
		if size == 0 {
			continue
		}
		frame, at := j.w.Frame(j.class([]segment.Class{segment.History, segment.ShortLived}[kind]), tree.FreeTag+j.number, size)
		for _, r := range records {
			binary.LittleEndian.PutUint32(frame, recordChecksum(r.n, r.record))
			at.Length = uint32(checksumBytes + copy(frame[checksumBytes:], r.record))
			j.page[r.n%pageLength] = location{at, kind == 1}
			frame, at.Offset = frame[at.Length:], at.End()
		}
		j.waiting[kind] = records[:0]
	}
	j.bytes = 0
}

func (j *journalWriter) close() {
	if !j.open {
		return
	}
	j.writeFrames()
	key := pageKey(make([]byte, 0, 9), j.number)
	if j.scratch, j.open = j.page.append(j.scratch[:0]), false; heldIn(j.scratch) == 0 {
		j.delete(key)
	} else {
		j.put(key, j.scratch)
	}
}

func (u *update) writeJournal(o *overlay) {
	j, l := journalWriter{update: u}, o.whole()
	j.extend(o.base + uint64(len(o.records)))
	for _, n := range slices.Sorted(maps.Keys(o.rewritten)) {
		if record, _, known := l.record(n); known {
			j.set(n, record, false)
		}
	}
	for n := o.base + 1; n <= u.next.records; n++ {
		if record, shortLived, _ := l.record(n); record != nil {
			j.set(n, record, shortLived)
		}
	}
	j.close()
}
