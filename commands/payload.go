package commands

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

var exactStrings = []jsontext.Options{jsontext.PreserveRawStrings(true)}

// compactPayload checks a JSON value and removes the white space between its tokens, in place.
// The value never grows, so it stays clear of the bytes after it.
func compactPayload(payload *[]byte) *flaw {
	// INVARIANT(payload-unambiguous): A payload has no duplicate key and no broken UTF-8, so that
	// every reader, and redaction, sees the same fields.
	if err := (*jsontext.Value)(payload).Format(exactStrings...); err != nil {
		return syntaxFlaw(err)
	}
	switch {
	case len(*payload) > MaxPayloadBytes:
		return tooLarge("is larger than %d bytes; store it elsewhere and refer to it", MaxPayloadBytes)
	case tooDeep(*payload):
		return tooLarge("is nested more than %d deep; flatten it", MaxPayloadDepth)
	}
	return nil
}

func tooDeep(payload []byte) bool {
	if bytes.Count(payload, []byte("{"))+bytes.Count(payload, []byte("[")) <= MaxPayloadDepth {
		return false
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(payload), jsontext.AllowDuplicateNames(true))
	for decoder.StackDepth() <= MaxPayloadDepth {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

// syntaxFlaw gives an offset instead of the library's message, which quotes the payload.
func syntaxFlaw(err error) *flaw {
	var offset int64
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset = syntax.ByteOffset
		switch syntax.Err.Error() {
		case "exceeded max depth":
			return tooLarge("is nested more than %d deep; flatten it", MaxPayloadDepth)
		case "invalid UTF-8":
			return invalid("is not valid UTF-8 at byte %d", offset)
		}
	}
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return invalid("has a duplicate key at byte %d; give each key once", offset)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return invalid("is not valid JSON: it ends too soon")
	}
	return invalid("is not valid JSON at byte %d", offset)
}

// checkBody applies the rules that data and headers have together.
func checkBody(data, headers []byte) *flaw {
	switch {
	case len(headers) > 0 && headers[0] != '{':
		return invalid("must be a JSON object").at("headers")
	case len(data)+len(headers) > MaxPayloadBytes:
		return tooLarge("has data and headers of more than %d bytes together; store them elsewhere and refer to them", MaxPayloadBytes)
	}
	return nil
}
