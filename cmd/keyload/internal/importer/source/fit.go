package source

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/commands"
)

// These headers say how an event was changed to fit. The encodings are those of package watermill.
const (
	dataEncodingHeader     = commands.EncodingHeader
	metadataEncodingHeader = commands.MetadataEncodingHeader
	damageHeader           = "_keyload_damage"
	originalPrefix         = "_keyload_original_"
	contentTypeHeader      = "datacontenttype"
	metadataHeader         = commands.MetadataHeader
)

// fit changes what another store allows and keyload does not, and notes how in the headers.
//
// INVARIANT(import-loses-no-bytes): What is changed to fit can be restored from the event.
func (r *Record) fit() {
	r.fitName("id", &r.event.Id)
	r.fitName("type", &r.event.Type)
	r.fitName("key", &r.event.Key)
	if publish := r.mutation.Publish; publish != nil {
		r.fitName("topic", &publish.Topic)
	} else {
		r.fitName("stream", &r.append.Stream)
		if r.givenSet == "" {
			r.fitName("set", &r.append.Set)
		}
	}
	if r.event.Erased {
		return
	}
	if data, ok := asPayload(r.event.Data); ok {
		r.event.Data = data
	} else {
		r.event.Data = r.encode(r.event.Data, dataEncodingHeader)
	}
	r.fitHeaders()
}

func (r *Record) fitHeaders() {
	headers, ok := asPayload(r.event.Headers)
	switch {
	case len(r.event.Headers) == 0:
		headers = []byte("{}")
	case !ok:
		headers = appendMember([]byte("{}"), metadataHeader, r.encode(r.event.Headers, metadataEncodingHeader))
	case headers[0] != '{':
		headers = appendMember([]byte("{}"), metadataHeader, headers)
	}
	var present map[string]jsontext.Value
	_ = json.Unmarshal(headers, &present) // It is an object by now.
	for _, extra := range r.extraHeaders {
		if present[extra.name] == nil {
			present[extra.name] = quote(extra.value)
			headers = appendMember(headers, extra.name, present[extra.name])
		}
	}
	if len(r.event.Headers) > 0 || len(r.extraHeaders) > 0 {
		r.event.Headers = headers
	}
}

// asPayload returns text as keyload would store it, if it is JSON that keyload takes.
func asPayload(text []byte) (compact []byte, ok bool) {
	probe := &commands.Enqueue{Queue: "probe", Data: bytes.Clone(bytes.TrimPrefix(text, byteOrderMark))}
	err := (&commands.Mutation{Enqueue: probe}).Validate()
	return probe.Data, err == nil
}

// encode makes a JSON string of any bytes, and names their encoding in a header.
func (r *Record) encode(raw []byte, header string) []byte {
	isBinary := func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }
	if !utf8.Valid(raw) || bytes.ContainsFunc(raw, isBinary) {
		return r.encodeBase64(raw, header)
	}
	r.Encoded = true
	r.addHeader(header, "text")
	return quote(string(raw))
}

func (r *Record) encodeBase64(raw []byte, header string) []byte {
	r.Encoded = true
	r.addHeader(header, "base64")
	return quote(base64.StdEncoding.EncodeToString(raw))
}

// fitName replaces a name that is too long, or holds control characters, by its start and its digest.
func (r *Record) fitName(field string, name *string) {
	if len(*name) <= commands.MaxNameBytes && !strings.ContainsFunc(*name, unicode.IsControl) {
		return
	}
	r.addHeader(originalPrefix+field, *name)
	digest := sha256.Sum256([]byte(*name))
	suffix := "~" + hex.EncodeToString(digest[:16])
	start := strings.Join(strings.FieldsFunc(*name, unicode.IsControl), " ")
	*name = strings.ToValidUTF8(start[:min(len(start), commands.MaxNameBytes-len(suffix))], "") + suffix
}

func (r *Record) addHeader(name, value string) {
	r.extraHeaders = append(r.extraHeaders, member{name, value})
}
