package source

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// kurrentRecord has the fields of all the shapes in which KurrentDB's events get dumped.
type kurrentRecord struct {
	StreamID string         `json:"streamId"`
	IsJSON   *bool          `json:"isJson"`
	Data     jsontext.Value `json:"data"`

	// An entry of a feed from the HTTP API. With ?embed=body, it quotes its data and metadata.
	EventID          string         `json:"eventId"`
	EventType        string         `json:"eventType"`
	EventNumber      *counter       `json:"eventNumber"`
	QuotedMetadata   jsontext.Value `json:"metaData"`
	IsRedacted       bool           `json:"isRedacted"`
	PositionStreamID string         `json:"positionStreamId"`
	PositionNumber   *counter       `json:"positionEventNumber"`
	Summary          string         `json:"summary"`
	Updated          string         `json:"updated"`
	// With ?embed=content, or read by itself, it holds the event, which quotes nothing.
	Content       *kurrentRecord `json:"content"`
	EventStreamID string         `json:"eventStreamId"`
	// The page around the entries, which the splitter has taken out of it.
	Entries *[0]struct{} `json:"entries"`

	// A resolved event from the Node.js client, and the recorded event in it.
	Event    *kurrentRecord `json:"event"`
	Link     *kurrentRecord `json:"link"`
	ID       string         `json:"id"`
	Type     string         `json:"type"`
	Revision *counter       `json:"revision"`
	Metadata jsontext.Value `json:"metadata"`
	Created  jsontext.Value `json:"created"`
}

// payloads returns the values in the record that are an event's JSON as it was written.
func (k *kurrentRecord) payloads() []jsontext.Value {
	if k == nil {
		return nil
	}
	own := []jsontext.Value{k.Metadata}
	if k.Data.Kind() != '"' || !k.quotes() && (k.IsJSON == nil || *k.IsJSON) {
		own = append(own, k.Data)
	}
	return slices.Concat(own, k.Event.payloads(), k.Link.payloads(), k.Content.payloads())
}

func openKurrentDB(f *File) error {
	split := newJSONSplitter(f.text, true)
	// A page lists its newest entry first, whichever way it was read.
	f.records, f.parse = f.reversed(split.next, split.inPage), parseKurrentDB
	return nil
}

func parseKurrentDB(text []byte, r *Record) error {
	k := &kurrentRecord{}
	if err := unmarshalPayloads(text, k, (*kurrentRecord).payloads); err != nil {
		return err
	}
	switch {
	case k.Entries != nil:
		r.IsEnvelope = true
		return nil
	case k.Link != nil:
		return r.link(k.Link.StreamID, k.Link.Revision, k.Event != nil)
	case k.Summary == linkType || k.PositionStreamID != "" && k.PositionStreamID != k.StreamID:
		return r.link(k.PositionStreamID, k.PositionNumber, k.StreamID != "")
	case k.Event != nil:
		k = k.Event
	case k.Content != nil && k.StreamID == "":
		k.Content.Updated = k.Updated
		k = k.Content
	}
	r.Stream, r.Number = cmp.Or(k.StreamID, k.EventStreamID), (*uint64)(cmp.Or(k.EventNumber, k.Revision))
	eventType := cmp.Or(k.EventType, k.Type)
	switch {
	case eventType == "$streamDeleted":
		r.Truncation = &Truncation{Tombstone: true}
		return nil
	case strings.HasPrefix(r.Stream, "$$"):
		return r.setTruncation(k)
	case strings.HasPrefix(r.Stream, "$") || strings.HasPrefix(cmp.Or(eventType, k.Summary), "$"):
		return nil
	case r.Stream == "" || eventType == "":
		return errors.New("the record lacks streamId or eventType; read the feed with ?embed=body")
	}
	r.inStream(r.Stream)
	if r.event.Id, r.event.Type = k.ID, eventType; k.EventType != "" {
		r.event.Id = k.EventID
	}
	if err := k.setTime(r); err != nil {
		return err
	}
	if r.event.Erased = k.IsRedacted; k.IsRedacted {
		return nil
	}
	if err := k.setData(r); err != nil {
		return err
	}
	k.setMetadata(r)
	return nil
}

const linkType = "$>"

// link leaves out a link, which still takes a number in its own stream.
func (r *Record) link(stream string, number *counter, resolved bool) error {
	r.Stream, r.Number, r.IsLink = stream, (*uint64)(number), resolved
	return nil
}

// quotes reports whether the record's data is the text of the event's, in a JSON string.
func (k *kurrentRecord) quotes() bool { return k.EventType != "" && k.EventStreamID == "" }

func (k *kurrentRecord) setTime(r *Record) error {
	switch {
	case unlessNull(k.Created) == nil:
		return r.setTime("updated", k.Updated, utcByDefault)
	case k.Created.Kind() == '"':
		return r.setTime("created", string(unquoted(k.Created)), utcByDefault)
	}
	t, ok := sinceEpoch(string(k.Created)) // Early clients give the server's ticks.
	if !ok {
		return errors.New(`created must be a time, such as "2027-01-02T09:00:00Z"`)
	}
	r.event.Occurred = timestamppb.New(t)
	return nil
}

const binaryAdvice = "the HTTP feed cannot carry it, so dump the events with the Node.js client, as the manual's page on import shows"

func (k *kurrentRecord) setData(r *Record) error {
	isJSON := k.IsJSON == nil || *k.IsJSON
	switch {
	case !isJSON && k.quotes() && unlessNull(k.Data) == nil:
		return errors.New("the event's data is binary, and is not in the dump; " + binaryAdvice)
	case k.Data == nil:
		return errors.New("the record has no data; read the feed with ?embed=body")
	case isJSON && k.quotes():
		r.event.Data = orNull(unquoted(k.Data))
		return nil
	case isJSON:
		r.event.Data = k.Data
		return nil
	}
	r.addHeader(contentTypeHeader, "application/octet-stream")
	switch raw, isBytes := nodeBytes(k.Data); {
	case isBytes, string(k.Data) == "{}":
		r.event.Data = r.encodeBase64(raw, dataEncodingHeader)
	case k.Data.Kind() != '"':
		r.event.Data = k.Data
	case bytes.ContainsRune(unquoted(k.Data), utf8.RuneError):
		return errors.New("the event's data is binary, and the dump has replaced some of its bytes; " + binaryAdvice)
	default:
		r.event.Data = r.encode(unquoted(k.Data), dataEncodingHeader)
	}
	return nil
}

func (k *kurrentRecord) setMetadata(r *Record) {
	switch raw, isBytes := nodeBytes(k.Metadata); {
	case k.QuotedMetadata != nil:
		r.event.Headers = unlessNull(unquoted(k.QuotedMetadata))
		if bytes.ContainsRune(r.event.Headers, utf8.RuneError) && !jsontext.Value(r.event.Headers).IsValid() {
			r.addHeader(damageHeader, "the HTTP feed has replaced bytes of the metadata")
		}
	case isBytes && k.Metadata.Kind() == '{':
		r.formerBody = &body{r.event.Data, k.Metadata}
		r.event.Headers = appendMember([]byte("{}"), metadataHeader, r.encodeBase64(raw, metadataEncodingHeader))
	case string(k.Metadata) != `""`:
		r.event.Headers = unlessNull(k.Metadata)
	}
}

// nodeBytes reads what JSON.stringify makes of a Buffer, of a Uint8Array, and of an array of bytes.
func nodeBytes(value jsontext.Value) (raw []byte, ok bool) {
	var numbers []uint16 // A []byte would be base64.
	var buffer struct {
		Type string   `json:"type"`
		Data []uint16 `json:"data"`
	}
	var indexed map[uint32]uint16
	switch {
	case value.Kind() == '[' && json.Unmarshal(value, &numbers) == nil:
	case value.Kind() != '{':
		return nil, false
	case json.Unmarshal(value, &buffer, onlyKnownFields) == nil && buffer.Type == "Buffer":
		numbers = buffer.Data
	case json.Unmarshal(value, &indexed) == nil && len(indexed) > 0:
		for i := range uint32(len(indexed)) {
			n, present := indexed[i]
			if !present {
				return nil, false
			}
			numbers = append(numbers, n)
		}
	default:
		return nil, false
	}
	for _, n := range numbers {
		if n > math.MaxUint8 {
			return nil, false
		}
		raw = append(raw, byte(n))
	}
	return raw, true
}
