package importer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

// A format turns one record into events. It reports each through the chunk's add or skip.
type format func(record []byte, c *chunk) error

// DefaultFormat is the one that Export writes.
const DefaultFormat = "keyload"

var formats = map[string]format{
	DefaultFormat: parseKeyload,
	"kurrentdb":   parseKurrentDB,
	"message-db":  parseMessageDB,
	"cloudevents": parseCloudEvent,
}

// Formats lists the names that Options.Format takes.
func Formats() []string { return slices.Sorted(maps.Keys(formats)) }

const null = "null"

// exportedEvent is a record of an export. Unlike commands.DecodeJSON, it takes a time in any
// spelling, and reuses the memory of its payloads.
type exportedEvent struct {
	commands.Event
	RawData    jsontext.Value `json:"data"`
	RawHeaders jsontext.Value `json:"headers"`
	Committed  string         `json:"time"`
	When       string         `json:"occurred"`
}

var onlyKnownFields = json.RejectUnknownMembers(true)

func parseKeyload(record []byte, c *chunk) (err error) {
	event := &c.exported
	*event = exportedEvent{RawData: event.RawData[:0], RawHeaders: event.RawHeaders[:0]}
	if err := json.Unmarshal(record, event, onlyKnownFields); err != nil {
		return err
	}
	if event.Occurred, err = sourceTime("occurred", event.When, zoned); err != nil {
		return err
	}
	switch {
	case event.Redacted:
		return errors.New("the event is redacted, so fields are missing; export it again with a key that has the raw permission")
	case event.Partition != "":
		return errors.New("partition is not a field of a record; import one partition at a time, with --partition")
	}
	event.Data, event.Headers = event.RawData, unlessNull(event.RawHeaders)
	return c.add(&event.Event, nil)
}

// inStream places an event of another store, where the category is all before the first hyphen.
func inStream(stream string) *commands.Event {
	category, _, _ := strings.Cut(stream, "-")
	if category == "" {
		category = stream
	}
	return &commands.Event{Set: category, Stream: stream}
}

func unlessNull(value []byte) []byte {
	if string(value) == null {
		return nil
	}
	return value
}

func orNull(value []byte) []byte {
	if len(value) == 0 {
		return []byte(null)
	}
	return value
}

// unquoted gives the JSON that a string holds. Any other value is its own JSON.
func unquoted(value jsontext.Value) jsontext.Value {
	if value.Kind() != '"' {
		return value
	}
	text, _ := jsontext.AppendUnquote(nil, value) // The record has been parsed, so this is a string.
	return text
}

var (
	zoned = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"}
	// Only where the source is known to keep UTC can a time do without its zone.
	zonedOrUTC = append([]string{"2006-01-02T15:04:05"}, zoned...)
)

func sourceTime(field, text string, layouts []string) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return timestamppb.New(t), nil
		}
	}
	return nil, fmt.Errorf(`%s must be a time with its zone, such as "2027-01-02T09:00:00Z"`, field)
}

// counter is a whole number that JavaScript clients write as a string.
type counter uint64

func (n *counter) UnmarshalJSON(value []byte) error {
	return json.Unmarshal(unquoted(value), (*uint64)(n))
}
