package store

import "slices"

// Each checkpoint adds one run to a shard, merged with its newest runs, so no merge handles more than a shard.
const (
	partLength = partBlocks * idsPerBlock

	mergeRatio = 3  // A run is merged once those after it are this many times its size.
	cheapMerge = 16 // Up to this many times a shard's new IDs, a merge is never put off.
	mergeQuota = 6  // Larger merges share this many times all new IDs, per checkpoint.
)

// byShard sorts IDs of overlays into their shards.
func byShard(filed ...[]filing) *[shards][]id {
	var sizes [shards]int
	for _, filings := range filed {
		for _, f := range filings {
			sizes[shardOf(f.hash)]++
		}
	}
	sharded := new([shards][]id)
	for shard, size := range &sizes {
		sharded[shard] = make([]id, 0, size)
	}
	for _, filings := range filed {
		for _, f := range filings {
			sharded[shardOf(f.hash)] = append(sharded[shardOf(f.hash)], f.id)
		}
	}
	for _, ids := range sharded {
		slices.SortFunc(ids, compareIDs)
	}
	return sharded
}

// idSource is sorted IDs: those in memory, and then those of a run's further parts.
type idSource struct {
	ids, spare []id
	parts      partIterator
	stored     bool
}

func (s *idSource) refill(shard uint64) error {
	if !s.stored {
		return nil
	}
	_, value, err := s.parts.next()
	p := part(value)
	s.spare = s.spare[:0]
	for i := range p.len() {
		s.spare = append(s.spare, p.at(shard, i))
	}
	s.ids = s.spare
	return err
}

// merger unites the IDs of one shard after another, in the same little memory.
type merger struct {
	sources []*idSource
	out     []id
}

// merge visits the union of sorted IDs and runs in order, a stretch at a time.
func (m *merger) merge(c *checkpoint, shard uint64, fresh []id, runs []run, visit func([]id) error) error {
	for len(m.sources) <= len(runs) {
		m.sources = append(m.sources, new(idSource))
	}
	live := make([]*idSource, 0, len(runs)+1)
	for i, s := range m.sources[:len(runs)+1] {
		if s.ids, s.stored = fresh, i < len(runs); s.stored {
			spare := s.parts.spare
			s.parts = c.parts(&runs[i], spaceRun)
			s.parts.spare = spare
		}
		if err := s.refill(shard); err != nil {
			return err
		} else if len(s.ids) > 0 {
			live = append(live, s)
		}
	}
	var last id // No record has the number 0.
	for len(live) > 0 {
		for m.out = m.out[:0]; len(live) > 0 && len(m.out) < partLength; {
			first, x := 0, live[0].ids[0]
			for i, s := range live[1:] {
				if s.ids[0].less(x) {
					first, x = i+1, s.ids[0]
				}
			}
			if x != last {
				m.out, last = append(m.out, x), x
			}
			s := live[first]
			if s.ids = s.ids[1:]; len(s.ids) > 0 {
				continue
			}
			if err := s.refill(shard); err != nil {
				return err
			} else if len(s.ids) == 0 {
				live = slices.Delete(live, first, first+1)
			}
		}
		if err := visit(m.out); err != nil {
			return err
		}
	}
	return nil
}

// runWriter writes one run after another.
type runWriter struct {
	*update
	run        run
	part       uint64
	ids        []id
	key, value []byte
}

// begin sizes the run for about so many IDs.
func (w *runWriter) begin(expected uint64) {
	w.next.serial++
	w.run, w.part = run{serial: w.next.serial, blocks: expected/idsPerBlock + 1}, 0
	if int64(w.run.blocks)*blockBytes <= w.filterBytes/16 {
		w.run.filter = make([]block, w.run.blocks)
	}
}

func (w *runWriter) add(ids []id) error {
	for _, x := range ids {
		if part := w.run.place(x.hash) / partBlocks; part != w.part {
			w.writePart()
			w.part = part
		}
		w.ids = append(w.ids, x)
	}
	return w.err
}

func (w *runWriter) writePart() {
	if len(w.ids) == 0 {
		return
	}
	var blocks [partBlocks]block
	for _, x := range w.ids {
		blocks[w.run.place(x.hash)%partBlocks].add(patternOf(x.hash))
	}
	piece := blocks[:min(partBlocks, w.run.blocks-w.part*partBlocks)]
	if w.run.filter != nil {
		copy(w.run.filter[w.part*partBlocks:], piece)
	}
	w.key, w.value = w.run.key(w.key[:0], spaceFilter, w.part), appendBlocks(w.value[:0], piece)
	w.put(w.key, w.value)
	w.key, w.value = w.run.key(w.key[:0], spaceRun, w.part), appendPart(w.value[:0], w.ids)
	w.put(w.key, w.value)
	w.run.count, w.ids = w.run.count+uint64(len(w.ids)), w.ids[:0]
}

// end makes the run the shard's newest, in place of its runs from one on.
func (w *runWriter) end(shard uint64, from int) {
	w.writePart()
	runs := w.next.runs[shard]
	for _, r := range runs[from:] {
		for _, space := range []byte{spaceFilter, spaceRun} {
			w.cut(numberedKey(nil, space, r.serial), numberedKey(nil, space, r.serial+1))
		}
	}
	if w.next.runs[shard] = runs[:from:from]; w.run.count > 0 {
		w.next.runs[shard] = append(w.next.runs[shard], w.run)
	}
}

func countIDs(runs []run) (count uint64) {
	for _, r := range runs {
		count += r.count
	}
	return count
}

// dueForMerge says from which of a shard's runs on they should join its new IDs.
func dueForMerge(runs []run, fresh uint64, largeAllowed bool) int {
	from, newer := len(runs), fresh
	for i, r := range slices.Backward(runs) {
		if !largeAllowed && newer+r.count > cheapMerge*max(fresh, partLength) {
			break
		}
		if r.count*mergeRatio <= newer || r.count < partLength/4 {
			from = i
		}
		newer += r.count
	}
	return from
}

func (u *update) writeIDs(filings []filing) {
	var m merger
	w, quota := runWriter{update: u}, mergeQuota*len(filings)
	for shard, fresh := range byShard(filings) {
		if len(fresh) == 0 || u.err != nil {
			continue
		}
		runs := u.next.runs[shard]
		from := dueForMerge(runs, uint64(len(fresh)), quota > 0)
		count := len(fresh) + int(countIDs(runs[from:]))
		if count > cheapMerge*max(len(fresh), partLength) {
			quota -= count
		}
		w.begin(uint64(count))
		u.ok(m.merge(u.old.disk, uint64(shard), fresh, runs[from:], w.add))
		w.end(uint64(shard), from)
	}
}
