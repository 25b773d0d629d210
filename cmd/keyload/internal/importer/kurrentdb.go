package importer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// kurrentRecord has the fields of all the shapes in which KurrentDB's events get dumped.
type kurrentRecord struct {
	StreamID string         `json:"streamId"`
	IsJSON   *bool          `json:"isJson"`
	Data     jsontext.Value `json:"data"`

	// A page of a feed from the HTTP API, and its entries, which quote their data and metadata.
	Entries          []kurrentRecord `json:"entries"`
	EventID          string          `json:"eventId"`
	EventType        string          `json:"eventType"`
	EventNumber      *counter        `json:"eventNumber"`
	QuotedMetadata   jsontext.Value  `json:"metaData"`
	IsRedacted       bool            `json:"isRedacted"`
	PositionStreamID string          `json:"positionStreamId"`
	Summary          string          `json:"summary"`
	Updated          string          `json:"updated"`

	// A resolved event from the Node.js client, and the recorded event in it.
	Event    *kurrentRecord `json:"event"`
	Link     *kurrentRecord `json:"link"`
	ID       string         `json:"id"`
	Type     string         `json:"type"`
	Revision *counter       `json:"revision"`
	Metadata jsontext.Value `json:"metadata"`
	Created  string         `json:"created"`
}

func parseKurrentDB(record []byte, c *chunk) error {
	var r kurrentRecord
	if err := json.Unmarshal(record, &r); err != nil {
		return err
	}
	if r.Event != nil && r.Link == nil {
		return r.Event.addTo(c)
	}
	if r.Entries == nil {
		return r.addTo(c)
	}
	// A page lists its newest entry first, whichever way it was read.
	for i, entry := range slices.Backward(r.Entries) {
		if err := entry.addTo(c); err != nil {
			return fmt.Errorf("entries[%d]: %w", i, err)
		}
	}
	return nil
}

func (r *kurrentRecord) addTo(c *chunk) (err error) {
	// A resolved link repeats an event that stands in its own stream.
	isLink := r.Link != nil || r.PositionStreamID != "" && r.PositionStreamID != r.StreamID
	if isLink || strings.HasPrefix(r.StreamID, "$") || strings.HasPrefix(cmp.Or(r.EventType, r.Type, r.Summary), "$") {
		return c.skip()
	}
	event := inStream(r.StreamID)
	if r.EventType != "" {
		event.Id, event.Type, event.Data = r.EventID, r.EventType, unquoted(r.Data)
	} else {
		event.Id, event.Type, event.Data = r.ID, r.Type, r.Data
	}
	event.Headers = unlessNull(r.Metadata)
	if r.QuotedMetadata != nil {
		event.Headers = unlessNull(unquoted(r.QuotedMetadata))
	}
	switch {
	case r.StreamID == "" || event.Type == "":
		return errors.New("the record lacks streamId or eventType; read the feed with ?embed=body")
	case r.IsRedacted:
		event.Erased, event.Data, event.Headers = true, nil, nil
	case r.IsJSON != nil && !*r.IsJSON:
		return errors.New("the event's data is not JSON (isJson is false); convert it, or leave the event out")
	case r.Data == nil:
		return errors.New("the record has no data; read the feed with ?embed=body")
	default:
		event.Data = orNull(event.Data)
	}
	if event.Occurred, err = sourceTime("updated or created", cmp.Or(r.Created, r.Updated), zoned); err != nil {
		return err
	}
	return c.add(event, cmp.Or(r.EventNumber, r.Revision))
}
