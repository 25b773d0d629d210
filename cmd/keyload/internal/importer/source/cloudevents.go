package source

import (
	"encoding/base64"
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
	DataBase64 *string        `json:"data_base64"`
	// Others holds the attributes that have no field in a keyload event. They become its headers.
	Others jsontext.Value `json:",embed"` //nolint:staticcheck // The linter predates this option.
}

func (ce *cloudEvent) payloads() []jsontext.Value { return []jsontext.Value{ce.Data} }

type cloudAttributes struct {
	SpecVersion  string         `json:"specversion"`
	Source       string         `json:"source"`
	ContentType  string         `json:"datacontenttype"`
	PartitionKey jsontext.Value `json:"partitionkey"`
}

func parseCloudEvent(text []byte, r *Record) error {
	var (
		ce         cloudEvent
		attributes cloudAttributes
	)
	if err := unmarshalPayloads(text, &ce, (*cloudEvent).payloads); err != nil {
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
	}
	// INVARIANT(import-keeps-sources-apart): An id or a subject means something only within its
	// source, so two sources share no stream and no topic.
	if r.isEvent, r.Origin = true, attributes.Source; ce.Subject == "" {
		r.topic = attributes.Source
	} else {
		r.set, r.Stream, r.formerSet = attributes.Source, ce.Subject, beforeHyphen(ce.Subject)
	}
	r.event.Id, r.event.Type, r.event.Key = ce.ID, ce.Type, string(unquoted(unlessNull(attributes.PartitionKey)))
	r.event.Data, r.event.Headers = orNull(ce.Data), ce.Others
	if ce.DataBase64 != nil {
		// Encoders differ in their padding and their line breaks.
		data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(*ce.DataBase64, "=\r\n"))
		if err != nil {
			return errors.New("data_base64 is not base64")
		}
		if compact, isJSON := asPayload(orNull(data)); isJSON && declaresJSON(attributes.ContentType) {
			r.event.Data = compact
		} else {
			r.event.Data = r.encodeBase64(data, dataEncodingHeader)
		}
	}
	return r.setTime("time", ce.Time, needsZone)
}

func declaresJSON(contentType string) bool {
	media, _, _ := mime.ParseMediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}

// OriginOf returns the Origin of the record that a stored event was imported from, if it shows.
func OriginOf(e *commands.Event) string {
	var attributes cloudAttributes
	if json.Unmarshal(e.Headers, &attributes) != nil || attributes.SpecVersion == "" {
		return ""
	}
	return attributes.Source
}
