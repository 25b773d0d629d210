package streams

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// parseCost is how much dearer it is to take a payload apart than to drop it. Pointers add to that.
const parseCost = 7

// maxGrowth keeps an event within the room that a group has set aside for it in a reply.
const maxGrowth = 128

// eraseEvents erases some fields, or without any the whole bodies, of the events above low and up to high.
func eraseEvents(tx *kernel.Txn, s *Stream, low, high uint64, fields kernel.Fields) (refusal error) {
	dropped := postingSet{}
	err := rewrite(tx, s, low, high, "erase in parts, with from and through", func(e *Event) []byte {
		tags := len(e.Tags)
		e.Tags = slices.DeleteFunc(e.Tags, func(tag string) bool {
			erased := fields == nil || fields.HasTag(tag)
			if erased {
				dropped.add(tx, e, tagTerm, tag)
			}
			return erased
		})
		switch encoded := fields.EncodedAround(e.Data, e.Headers); {
		case fields == nil:
			// INVARIANT(erase-removes-bodies): An erased event keeps neither data nor headers.
			e.Data, e.Headers, e.Erased, e.PartlyErased = nil, nil, true, false
		case e.Erased:
			return unchanged
		// INVARIANT(erase-never-misses-encoded): An erase that cannot reach a field does not pass for done.
		case len(encoded) > 0:
			refusal = cmp.Or[error](refusal, commands.Validation.Errorf("revision %d of %s has a payload that is encoded as a string, so no pointer reaches into it; erase %s", e.Revision, s, encoded[0]))
			return unchanged
		default:
			tx.SpendBytes(e.Size * (parseCost + len(fields)/2))
			data, headers := fields.Erase(e.Data, e.Headers)
			s.Stats.Bytes += uint64(len(data) + len(headers))
			if size := len(data) + len(headers); size > min(len(e.Data)+len(e.Headers)+maxGrowth, commands.MaxPayloadBytes) {
				refusal = cmp.Or[error](refusal, commands.Validation.Errorf("a null for each erased element would make revision %d of %s too much larger; erase the array whole", e.Revision, s))
			}
			if len(e.Tags) == tags && bytes.Equal(data, e.Data) && bytes.Equal(headers, e.Headers) {
				return unchanged
			}
			e.Data, e.Headers, e.PartlyErased = data, headers, true
		}
		return encodeEvent(tx, s, e.Event, e.CommitTime, e.sourcePosition)
	})
	// INVARIANT(erase-drops-postings): Nothing is filed under a tag once that is erased.
	dropped.remove(tx)
	return cmp.Or(refusal, err)
}
