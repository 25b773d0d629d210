package importer

import (
	"errors"
	"mime"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/commands"
)

// cloudEvent is an event in the JSON format of CloudEvents 1.0.
type cloudEvent struct {
	ID         string         `json:"id"`
	Type       string         `json:"type"`
	Subject    string         `json:"subject"`
	Time       string         `json:"time"`
	Data       jsontext.Value `json:"data"`
	DataBase64 []byte         `json:"data_base64"`
	// Others holds the attributes that have no field in a keyload event. They become its headers.
	Others jsontext.Value `json:",embed"` //nolint:staticcheck // The linter predates this option.
}

type cloudAttributes struct {
	SpecVersion  string `json:"specversion"`
	Source       string `json:"source"`
	ContentType  string `json:"datacontenttype"`
	PartitionKey string `json:"partitionkey"`
}

func parseCloudEvent(record []byte, c *chunk) (err error) {
	var (
		ce         cloudEvent
		attributes cloudAttributes
	)
	if err := json.Unmarshal(record, &ce); err != nil {
		return err
	}
	if err := json.Unmarshal(orNull(ce.Others), &attributes); err != nil {
		return err
	}
	switch {
	case attributes.SpecVersion != "1.0":
		return errors.New(`specversion must be "1.0"`)
	case ce.ID == "" || attributes.Source == "":
		return errors.New("a CloudEvent needs id and source")
	case ce.DataBase64 != nil && unlessNull(ce.Data) != nil:
		return errors.New("a CloudEvent has data or data_base64, and not both")
	case ce.DataBase64 != nil && !declaresJSON(attributes.ContentType):
		return errors.New("data_base64 holds binary data, and an event holds JSON; convert it, or leave the event out")
	case ce.DataBase64 != nil:
		ce.Data = ce.DataBase64
	}
	event := &commands.Event{Topic: attributes.Source}
	if ce.Subject != "" {
		event = inStream(ce.Subject)
	}
	event.Id, event.Type, event.Key = ce.ID, ce.Type, attributes.PartitionKey
	event.Data, event.Headers = orNull(ce.Data), ce.Others
	if event.Occurred, err = sourceTime("time", ce.Time, zoned); err != nil {
		return err
	}
	return c.add(event, nil)
}

func declaresJSON(contentType string) bool {
	media, _, _ := mime.ParseMediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}
