package fsm

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

func (s *stream) eventDigest(id string) digest {
	return append(make(key, 0, 128), eventDigest).number(s.partition.Id).number(s.Id).number(s.head.Generation).name(s.id).last(id).digest()
}

// eventWithID returns the event, purged or not, that has an ID in the stream's generation, or nil.
func (v *view) eventWithID(s *stream, id string, d digest) (found *event) {
	v.candidates(d, func(number uint64, record []byte) bool {
		switch {
		// INVARIANT(event-id-outlives-purge): A purged event's ID stays taken.
		case isFiled(record, stubRecord, d):
			found = v.decodeEvent(number, record)
		case record[0] == eventRecord:
			if e := v.decodeEvent(number, record); e != nil && e.Id == id && s.holds(e) {
				found = e
			}
		}
		return found == nil
	})
	return found
}

// sameContent reports whether a new event repeats a known one.
func (v *view) sameContent(s *stream, known *event, e *commands.NewEvent) bool {
	envelope, hidden := envelopeDigest(e.Type, e.SchemaVersion, e.Key, e.Occurred), v.hiddenIn(s.resource)
	// INVARIANT(no-guessing-content): What was erased, or is protected from the caller, is not
	// compared, so the answer tells nothing about it.
	if stub := known.stub; stub != nil {
		unknowable := stub.Body == nil || stub.Revision <= s.head.Erased || hidden != nil || e.Erased
		return stub.Envelope == envelope && (unknowable || *stub.Body == bodyDigest(e.Data, e.Headers))
	}
	if envelope != envelopeDigest(known.Type, known.SchemaVersion, known.Key, known.Occurred) {
		return false
	}
	knownData, knownHeaders, _ := hidden.redact(known.Data, known.Headers)
	data, headers, _ := hidden.redact(e.Data, e.Headers)
	return known.Erased || e.Erased || bytes.Equal(knownData, data) && bytes.Equal(knownHeaders, headers)
}

func envelopeDigest(eventType string, schemaVersion uint32, orderingKey string, occurred *timestamppb.Timestamp) uint64 {
	content := make(key, 0, 96).name(eventType).number(uint64(schemaVersion)).name(orderingKey)
	if occurred != nil {
		content = content.number(uint64(occurred.Seconds)).number(uint64(occurred.Nanos))
	}
	return content.digest().hash()
}

func bodyDigest(data, headers []byte) uint64 {
	h := sha256.New()
	h.Write(data)
	h.Write([]byte{0})
	h.Write(headers)
	return binary.BigEndian.Uint64(h.Sum(nil))
}
