package streams

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
)

// idScope names what an event's ID is unique in.
func (s *Stream) idScope(buf kernel.Key) kernel.Key {
	return append(buf, eventDigest).Number(s.Partition.Id).Number(s.Id).Number(s.Head.Generation).Name(s.StreamID)
}

func (s *Stream) eventDigest(id string) kernel.Digest {
	return s.idScope(make(kernel.Key, 0, 128)).Last(id).Digest()
}

// numberedID is the ID that the server makes for the event at a revision.
func (s *Stream) numberedID(v *kernel.View, revision uint64) string {
	return v.NumberedID(s.idScope(make(kernel.Key, 0, 128)), revision)
}

// eventNumberedBy returns the event for which the server made an ID, or nil. It also returns the size of any other that it read.
func eventNumberedBy(v *kernel.View, s *Stream, id string) (found *Event, missed int) {
	switch revision := kernel.NumberIn(s.idScope(make(kernel.Key, 0, 128)), id); {
	case revision == 0 || revision > s.Head.Revision || !v.Follows(rule.MadeIDsLeaveNothing):
	case revision > s.Head.Purged:
		e := EventAt(v, s.History(), revision)
		// INVARIANT(made-id-names-one-event): A revision that was given out again after a restore finds no other event.
		if e == nil || e.Id == id {
			return e, 0
		}
		return nil, e.Size
	// INVARIANT(made-event-id-stays-taken): An incarnation knows the IDs that it made, with no record of them.
	case id == s.numberedID(v, revision):
		return hole(v, revision, 0), 0
	}
	return nil, 0
}

// knownEvent returns the event that has an ID in the stream's generation, or nil, and the size of what it read.
func knownEvent(v *kernel.View, s *Stream, id string, d kernel.Digest) (known *Event, size int) {
	if known, size = eventNumberedBy(v, s, id); known == nil {
		known = eventWithID(v, s, id, d)
	}
	if known != nil {
		size += known.Size
	}
	return known, size
}

// eventWithID returns the event, purged or not, that the ID index has for an ID, or nil.
func eventWithID(v *kernel.View, s *Stream, id string, d kernel.Digest) (found *Event) {
	v.Candidates(d, func(number uint64, record []byte) bool {
		switch {
		// INVARIANT(event-id-outlives-purge): A purged event's ID stays taken.
		case kernel.IsFiled(record, stubRecord, d):
			found = decodeEvent(v, number, record)
		case record[0] == eventRecord:
			if e := decodeEvent(v, number, record); e != nil && e.Id == id && s.holds(e) {
				found = e
			}
		}
		return found == nil
	})
	return found
}

// sameContent reports whether a new event repeats a known one.
func sameContent(v *kernel.View, s *Stream, known *Event, e *commands.NewEvent) bool {
	envelope, hidden := envelopeDigest(e.Type, e.SchemaVersion, e.Key, e.Occurred), v.HiddenIn(s.Resource)
	// INVARIANT(no-guessing-content): What was erased, or is protected from the caller, is not
	// compared, so the answer tells nothing about it.
	if stub := known.stub; stub != nil {
		unknowable := stub.Body == nil || stub.Revision <= s.Head.Erased || hidden != nil || e.Erased
		return stub.Envelope == envelope && (unknowable || *stub.Body == bodyDigest(e.Data, e.Headers, e.Tags))
	}
	if known.Purged() { // Nothing is left to compare.
		return true
	}
	if envelope != envelopeDigest(known.Type, known.SchemaVersion, known.Key, known.Occurred) {
		return false
	}
	knownData, knownHeaders, _ := v.Redact(s.Resource, known.Data, known.Headers)
	data, headers, _ := v.Redact(s.Resource, e.Data, e.Headers)
	sameTags := hidden != nil || slices.Equal(sorted(known.Tags), sorted(e.Tags))
	return known.Erased || known.PartlyErased || e.Erased || bytes.Equal(knownData, data) && bytes.Equal(knownHeaders, headers) && sameTags
}

func sorted(tags []string) []string {
	tags = slices.Clone(tags)
	slices.Sort(tags)
	return tags
}

func envelopeDigest(eventType string, schemaVersion uint32, orderingKey string, occurred *timestamppb.Timestamp) uint64 {
	content := make(kernel.Key, 0, 96).Name(eventType).Number(uint64(schemaVersion)).Name(orderingKey)
	if occurred != nil {
		content = content.Number(uint64(occurred.Seconds)).Number(uint64(occurred.Nanos))
	}
	return content.Digest().Hash()
}

func bodyDigest(data, headers []byte, tags []string) uint64 {
	h := sha256.New()
	h.Write(data)
	h.Write([]byte{0})
	h.Write(headers)
	for _, tag := range sorted(tags) {
		h.Write(append([]byte{0}, tag...))
	}
	return binary.BigEndian.Uint64(h.Sum(nil))
}
