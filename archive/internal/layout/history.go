package layout

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/keyload/keyload/internal/logentry"
)

// History is what a listing shows of one incarnation.
type History struct {
	Dir
	// Head is zero if HeadDamage is set.
	Head       Head
	HeadDamage error
	// Bases can be read, oldest first. BaseDamage has the others.
	Bases      []Base
	BaseDamage []error
	spans      []Span
}

// History reads the descriptions of the head and the bases, and lists the log.
func (d Dir) History(ctx context.Context) (*History, error) {
	// The head comes first, so that all that it counts on is in the listings.
	h := &History{Dir: d}
	if h.Head, h.HeadDamage = d.Head(ctx); h.HeadDamage != nil && !IsDamage(h.HeadDamage) {
		return nil, h.HeadDamage
	}
	ids, err := d.BaseIDs(ctx)
	if err != nil {
		return nil, err
	}
	expect := func(id BaseID) {
		if id != "" && id >= h.Head.Oldest && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	expect(h.Head.Oldest)
	expect(h.Head.Newest.ID)
	for i := 0; i < len(ids); i++ {
		switch base, err := d.Base(ctx, ids[i]); {
		case err == nil:
			h.Bases = append(h.Bases, base)
			if h.HeadDamage == nil {
				expect(base.Previous)
			}
		case !IsDamage(err):
			return nil, err
		case ids[i] == h.Head.Newest.ID:
			h.Bases, h.BaseDamage = append(h.Bases, h.Head.Newest), append(h.BaseDamage, err)
		case ids[i] >= h.Head.Oldest: // Any other is expiring.
			h.BaseDamage = append(h.BaseDamage, err)
		}
	}
	slices.SortFunc(h.Bases, func(a, b Base) int { return cmp.Compare(a.ID, b.ID) })
	if len(h.Bases) > 0 {
		h.spans, err = d.Spans(ctx, h.Bases[0].Index)
	}
	return h, err
}

// CheckEnd names, in a Damage, an object that a listing lacks and that the head's end is restored from.
func (d Dir) CheckEnd(ctx context.Context, head Head) (err error) {
	h := &History{Dir: d, Head: head, Bases: []Base{head.Newest}}
	if _, err := d.Base(ctx, head.Newest.ID); err != nil {
		return err
	} else if err := d.CheckParts(ctx, head.Newest); err != nil {
		return err
	} else if h.spans, err = d.Spans(ctx, head.Newest.Index); err != nil {
		return err
	}
	_, err = h.Reach(head.Newest.Index)
	return err
}

// run returns the spans that follow an entry without a hole, and their last entry.
func run(all []Span, after uint64) (spans []Span, last uint64) {
	last = after
	for _, s := range all {
		if s.First > last+1 {
			break
		} else if s.Last > after {
			spans, last = append(spans, s), max(last, s.Last)
		}
	}
	return spans, last
}

// promised returns the entry up to which the log was written after another, without a gap.
func (h *History) promised(after uint64) (index uint64) {
	for _, base := range h.Bases {
		if base.Index <= after {
			continue
		} else if index = max(index, base.LogEnd.Index); base.LogEnd.Index < base.Index {
			return index
		}
	}
	return max(index, h.Head.End.Index)
}

// Reach returns the last entry of the run that follows one. If more was written, a Damage names what is missing.
func (h *History) Reach(after uint64) (last uint64, err error) {
	_, last = run(h.spans, after)
	lost := Span{First: last + 1, Last: h.promised(after)}
	// INVARIANT(history-is-never-shorter): A log that ends before the head, or before the next base, is damaged.
	if lost.First > lost.Last {
		return last, nil
	}
	if i := slices.IndexFunc(h.spans, func(s Span) bool { return s.First > last }); i >= 0 {
		lost.Last = min(lost.Last, h.spans[i].First-1)
	}
	return last, h.damage(lost.name(), fmt.Sprintf("%s, or others that held the entries %d to %d", missing, lost.First, lost.Last))
}

// LogBytes is the size of the spans that have entries above one, up to another.
func (h *History) LogBytes(after, through uint64) (bytes int64) {
	for _, s := range h.spans {
		if s.Last > after && s.First <= through {
			bytes += s.Bytes
		}
	}
	return bytes
}

// Entries yields those that follow one, as far as they go. It ends with an error unless that is a gap or
// the archive's end. progress is told the size of each object, and spared of a damaged one whose entries others have.
func (h *History) Entries(ctx context.Context, after uint64, progress func(bytes int), spared func(error)) iter.Seq2[logentry.Applied, error] {
	return func(yield func(logentry.Applied, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		spans, _ := run(h.spans, after)
		next, last := h.fetch(ctx, len(spans), func(i int) string { return spans[i].name() }), after
		for i, s := range spans {
			content, err := next()
			entries, ok := s.decode(content)
			if progress(int(s.Bytes)); err == nil && !ok {
				err = h.damage(s.name(), "is malformed")
			}
			if err != nil {
				if _, others := run(spans[i+1:], last); IsDamage(err) && others >= s.Last {
					spared(err)
					continue
				}
				yield(logentry.Applied{}, err)
				return
			}
			for _, e := range entries {
				if e.Index == last+1 {
					if last++; !yield(e, nil) {
						return
					}
				}
			}
		}
		if _, err := h.Reach(after); err != nil {
			yield(logentry.Applied{}, err)
		}
	}
}
