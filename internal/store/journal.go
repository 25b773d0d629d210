package store

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"
)

// journalBytes makes two blocks, which bbolt puts in one leaf, just fill sixteen pages.
const journalBytes = 8*pageBytes - 40

// journalBlock holds consecutive records: their count, where each starts, and then each with its
// own checksum. Its bbolt key has the number of the last.
type journalBlock struct {
	first, last  uint64
	starts, body []byte
}

func (b journalBlock) holds(n uint64) bool { return b.first <= n && n <= b.last && b.starts != nil }

func recordChecksum(n uint64, record []byte) uint32 {
	// INVARIANT(records-know-their-number): A record read under another number fails its checksum.
	return crc32.Update(uint32(n)^uint32(n>>32), castagnoli, record)
}

// record must be guarded, which also covers offsets that are out of range.
func (b journalBlock) record(n uint64) ([]byte, error) {
	i, end := 2*(n-b.first), len(b.body)
	if n < b.last {
		end = int(binary.LittleEndian.Uint16(b.starts[i+2:]))
	}
	stored := b.body[binary.LittleEndian.Uint16(b.starts[i:]):end:end]
	if record := stored[checksumBytes:]; binary.LittleEndian.Uint32(stored) == recordChecksum(n, record) {
		return record, nil
	}
	return nil, corrupt("record %d fails its checksum", n)
}

// journalBlockOf must be guarded.
func (c *cursor) journalBlockOf(n uint64) (journalBlock, error) {
	if c.journal.holds(n) {
		return c.journal, nil
	}
	c.probe = numberedKey(c.probe[:0], spaceJournal, n)
	if key, value := c.seek(c.probe); len(key) == len(c.probe) && key[0] == spaceJournal {
		last, count := binary.BigEndian.Uint64(key[1:]), uint64(binary.LittleEndian.Uint16(value))
		if c.journal.starts != nil && last-count == c.journal.last {
			c.readAhead(value)
		}
		c.journal = journalBlock{first: last - count + 1, last: last, starts: value[2 : 2+2*count], body: value[2+2*count:]}
	}
	if !c.journal.holds(n) {
		return journalBlock{}, corrupt("record %d is missing", n)
	}
	return c.journal, nil
}

func (c *cursor) record(n uint64) (record []byte, err error) {
	err = guarded(func() error {
		b, err := c.journalBlockOf(n)
		if err == nil {
			record, err = b.record(n)
		}
		return err
	})
	return record, err
}

// writeJournal packs afresh each block that holds a rewritten record, and then the new records,
// together with the block before them, so that small checkpoints leave no small blocks.
func (u *update) writeJournal(o *overlay) error {
	stale := slices.Sorted(maps.Keys(o.rewritten))
	if len(o.records) > 0 && o.base > 0 {
		stale = append(stale, o.base)
	}
	p, l := packer{update: u}, o.whole()
	for _, n := range stale {
		if n <= p.last {
			continue
		}
		if err := p.repack(n, &l); err != nil {
			return err
		}
	}
	u.root.records = o.base + uint64(len(o.records))
	for n := o.base + 1; n <= u.root.records; n++ {
		if err := p.add(n, l.record(n)); err != nil {
			return err
		}
	}
	return p.flush()
}

// packer gathers consecutive records into blocks.
type packer struct {
	*update
	pending [][]byte
	last    uint64
	bytes   int
}

// repack moves the block that holds record n into the packer.
func (p *packer) repack(n uint64, newer *layer) error {
	b, err := p.old.journalBlockOf(n)
	if err != nil {
		return err
	}
	if err := p.remove(numberedKey(nil, spaceJournal, b.last)); err != nil {
		return err
	}
	for n := b.first; n <= b.last; n++ {
		record, err := b.record(n) // Even if it is replaced: this proves the block's range.
		if err != nil {
			return err
		}
		if rewritten := newer.record(n); rewritten != nil {
			record = rewritten
		}
		if err := p.add(n, record); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) add(n uint64, record []byte) error {
	size := 2 + checksumBytes + len(record)
	if n != p.last+1 || p.bytes+size > journalBytes {
		if err := p.flush(); err != nil {
			return err
		}
	}
	p.pending, p.last, p.bytes = append(p.pending, record), n, p.bytes+size
	return nil
}

func (p *packer) flush() error {
	count := len(p.pending)
	if count == 0 {
		return nil
	}
	head := 2 + 2*count
	value := make([]byte, head, 2+p.bytes)
	binary.LittleEndian.PutUint16(value, uint16(count))
	for i, record := range p.pending {
		binary.LittleEndian.PutUint16(value[2+2*i:], uint16(len(value)-head))
		value = binary.LittleEndian.AppendUint32(value, recordChecksum(p.last-uint64(count-1-i), record))
		value = append(value, record...)
	}
	p.pending, p.bytes = p.pending[:0], 0
	return p.bucket.Put(numberedKey(nil, spaceJournal, p.last), value)
}
