package commands

import (
	"errors"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// JSONOptions make the json package treat messages as keyload does: a bytes field is a JSON value,
// kept exactly; times and durations are strings; an unknown field is an error.
var JSONOptions = json.JoinOptions(
	jsontext.PreserveRawStrings(true),
	json.RejectUnknownMembers(true),
	json.WithMarshalers(json.JoinMarshalers(
		json.MarshalToFunc(func(e *jsontext.Encoder, payload []byte) error { return e.WriteValue(payload) }),
		json.MarshalToFunc(encodeTime),
		json.MarshalToFunc(encodeDuration),
	)),
	json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFromFunc(decodePayload),
		json.UnmarshalFromFunc(decodeTime),
		json.UnmarshalFromFunc(decodeDuration),
	)),
)

// EncodeJSON returns a message as HTTP, MCP and the CLI show it. It does not look for duplicate keys
// in payloads: a request's check does.
func EncodeJSON(m Message) ([]byte, error) {
	return json.Marshal(m, JSONOptions, jsontext.AllowDuplicateNames(true))
}

// DecodeJSON fills a message from JSON. Its error is a Problem that names the field at fault.
func DecodeJSON(data []byte, m Message) error {
	return JSONProblem(json.Unmarshal(data, m, JSONOptions))
}

// JSONProblem turns an error from decoding with JSONOptions into a Problem that quotes no value.
func JSONProblem(err error) error {
	if err == nil {
		return nil
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if _, syntax := errors.AsType[*jsontext.SyntacticError](err); syntax || !ok {
		return syntaxFlaw(err).at("the input").problem()
	}
	f := invalid("must be %s", shapeOf(semantic.GoType))
	if errors.Is(err, json.ErrUnknownName) {
		f = invalid("is not a known field; check its spelling")
	}
	return f.at(fieldPath(semantic.JSONPointer)).problem()
}

func fieldPath(pointer jsontext.Pointer) string {
	var path strings.Builder
	for token := range pointer.Tokens() {
		if _, err := strconv.Atoi(token); err == nil {
			path.WriteString("[" + token + "]")
		} else if checkName(token) == nil {
			path.WriteString("." + token)
		} else {
			path.WriteString("." + strconv.Quote(token[:min(len(token), MaxNameBytes)]))
		}
	}
	if path.Len() == 0 {
		return "the input"
	}
	return strings.TrimPrefix(path.String(), ".")
}

func shapeOf(t reflect.Type) string {
	if t == nil {
		return "of another type"
	}
	switch t {
	case reflect.TypeFor[timestamppb.Timestamp]():
		return `an RFC 3339 time, such as "2027-01-02T09:00:00Z"`
	case reflect.TypeFor[durationpb.Duration]():
		return `a duration, such as "1.5s"`
	}
	switch t.Kind() {
	case reflect.Pointer:
		return shapeOf(t.Elem())
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Struct:
		return "an object"
	}
	return "a whole number that is neither negative nor too large"
}

func decodePayload(d *jsontext.Decoder, payload *[]byte) error {
	value, err := d.ReadValue()
	*payload = value.Clone()
	return err
}

func encodeTime(e *jsontext.Encoder, t *timestamppb.Timestamp) error {
	quoted := append(e.AvailableBuffer(), '"')
	return e.WriteValue(append(t.AsTime().AppendFormat(quoted, time.RFC3339Nano), '"'))
}

func decodeTime(d *jsontext.Decoder, t *timestamppb.Timestamp) error {
	token, err := d.ReadToken()
	if err != nil {
		return err
	}
	parsed, err := time.Parse(time.RFC3339Nano, token.String())
	t.Seconds, t.Nanos = parsed.Unix(), int32(parsed.Nanosecond())
	return err
}

func encodeDuration(e *jsontext.Encoder, d *durationpb.Duration) error {
	return e.WriteToken(jsontext.String(strconv.FormatFloat(d.AsDuration().Seconds(), 'f', -1, 64) + "s"))
}

func decodeDuration(d *jsontext.Decoder, duration *durationpb.Duration) error {
	token, err := d.ReadToken()
	if err != nil {
		return err
	}
	parsed, err := time.ParseDuration(token.String())
	duration.Seconds, duration.Nanos = int64(parsed/time.Second), int32(parsed%time.Second)
	return err
}
