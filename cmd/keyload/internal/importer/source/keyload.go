package source

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/commands"
)

// exportedEvent is a record of an export. Unlike commands.DecodeJSON, it takes a time in any
// spelling, and reuses the memory of its payloads.
type exportedEvent struct {
	commands.Event
	RawData    jsontext.Value `json:"data"`
	RawHeaders jsontext.Value `json:"headers"`
	Committed  string         `json:"time"`
	When       string         `json:"occurred"`
}

func parseKeyload(text []byte, r *Record) (err error) {
	event := &r.exported
	if err := json.Unmarshal(text, event, onlyKnownFields); err != nil {
		return err
	}
	if event.Occurred, err = rfc3339("occurred", event.When, needsZone); err != nil {
		return err
	}
	switch {
	case event.Redacted:
		return errors.New("the event is redacted, so fields are missing; export it again with a key that has the raw permission")
	case event.Partition != "":
		return errors.New("partition is not a field of a record; import one partition at a time, with --partition")
	}
	event.Data, event.Headers = event.RawData, unlessNull(event.RawHeaders)
	r.isEvent, r.set, r.Stream, r.topic, r.event = true, event.Set, event.Stream, event.Topic, NewEvent(&event.Event)
	return nil
}
