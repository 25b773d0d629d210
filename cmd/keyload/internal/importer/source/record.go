package source

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// A Record is what one record of a file comes to. It can be used again, which saves allocations.
type Record struct {
	// Mutation adds the record's event. It is nil for the source's own bookkeeping.
	Mutation *commands.Mutation
	// Former is set if the first release of keyload imported the record as another mutation.
	Former *commands.Mutation
	// Origin is who produced the event, where IDs and streams are unique only for each producer.
	Origin string
	// Stream is the source's name for the stream that the record is in, or is about.
	Stream string
	// Number is the record's place in that stream, if the source says.
	Number *uint64
	// Truncation is set if the record says which events of the stream the source has deleted.
	Truncation *Truncation
	// IsLink says that the record repeats an event of another stream.
	IsLink bool
	// IsEnvelope says that it is no record of the source, but only what held some.
	IsEnvelope bool
	// Encoded says that the data or the metadata is not JSON, and is kept as text or base64.
	Encoded bool

	isEvent    bool
	set, topic string
	givenSet   string
	event      commands.NewEvent
	// extraHeaders say how the event was changed to fit.
	extraHeaders []member
	formerSet    string
	formerBody   *body

	exported exportedEvent
	append   commands.Append
	mutation commands.Mutation
}

type member struct{ name, value string }

type body struct{ data, headers []byte }

func (r *Record) reset(set string) {
	*r = Record{givenSet: set, exported: exportedEvent{RawData: r.exported.RawData[:0], RawHeaders: r.exported.RawHeaders[:0]}}
}

// Event returns the event of the record's Mutation.
func (r *Record) Event() *commands.NewEvent { return &r.event }

// finish makes the mutations, once a parser has filled in the event.
func (r *Record) finish(format string) error {
	if r.givenSet != "" && r.Stream != "" {
		r.set, r.formerSet = r.givenSet, ""
	}
	if (r.topic == "") == (r.set == "") || (r.set == "") != (r.Stream == "") {
		return errors.New("a record needs either set and stream, or topic")
	}
	r.append = commands.Append{Set: r.set, Stream: r.Stream, Events: []*commands.NewEvent{&r.event}, SkipKnown: true}
	if r.mutation.Append = &r.append; r.topic != "" {
		r.mutation = commands.Mutation{Publish: &commands.Publish{Topic: r.topic, Events: r.append.Events, SkipKnown: true}}
	}
	err := r.mutation.Validate()
	if (err != nil || r.extraHeaders != nil) && format != Keyload && format != CSV {
		r.fit()
		err = r.mutation.Validate()
	}
	if err != nil {
		return errors.New(inSourceTerms(commands.AsProblem(err).Detail, format))
	}
	r.Mutation, r.Former = &r.mutation, r.former()
	return nil
}

func (r *Record) former() *commands.Mutation {
	wasRefused := r.append.Stream != r.Stream
	if r.topic != "" || wasRefused || r.formerBody == nil && (r.formerSet == "" || r.formerSet == r.append.Set) {
		return nil
	}
	former := &commands.Mutation{Append: &commands.Append{Set: cmp.Or(r.formerSet, r.append.Set), Stream: r.Stream, Events: r.append.Events, SkipKnown: true}}
	if r.formerBody != nil {
		event := proto.CloneOf(&r.event)
		event.Data, event.Headers = r.formerBody.data, r.formerBody.headers
		if former.Append.Events = []*commands.NewEvent{event}; former.Validate() != nil {
			former.Append.Events = r.append.Events // It was refused then, but its stream may have been begun.
		}
	}
	return former
}

// inSourceTerms turns the path append.events[0].headers into what the source calls it.
func inSourceTerms(detail, format string) string {
	_, detail, _ = strings.Cut(detail, ".")
	if rest, ok := strings.CutPrefix(detail, "events[0] "); ok {
		return "the event " + rest
	}
	field, rest, _ := strings.Cut(strings.TrimPrefix(detail, "events[0]."), " ")
	switch {
	case field == "headers" && format == CloudEvents:
		field = "the text of its attributes"
	case field == "headers" && (format == KurrentDB || format == MessageDB):
		field = "metadata"
	case field == "occurred" && format != Keyload:
		field = "the time"
	}
	return field + " " + rest
}

// Uncategorized is the set of the streams whose names have no category.
const Uncategorized = "uncategorized"

var (
	// A category is a name that a person chose, such as order, Shop.Order or account:command.
	categoryName = regexp.MustCompile(`^[\pL_][\pL\pN_.:+ ]*$`)
	// An identifier is what makes a name one of many: a UUID, a hash, or an ID of their kind.
	identifier = regexp.MustCompile(`(?i)[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-|[0-9a-f]{16}|(?:\d[a-z]{1,3}){3}`)
)

// inStream places an event of a store in which the category is all before the first hyphen.
func (r *Record) inStream(stream string) {
	r.isEvent, r.Stream, r.formerSet = true, stream, beforeHyphen(stream)
	// INVARIANT(import-makes-no-set-per-stream): An identifier never becomes the name of a set.
	if r.set = r.formerSet; !isCategory(r.set, stream) {
		r.set = Uncategorized
	}
}

func beforeHyphen(stream string) string {
	prefix, _, _ := strings.Cut(stream, "-")
	return cmp.Or(prefix, stream)
}

func isCategory(prefix, stream string) bool {
	switch {
	case len(prefix) < 8 && !strings.ContainsFunc(prefix, func(r rune) bool { return !unicode.IsLetter(r) }):
		return true // The usual case needs no pattern.
	case !categoryName.MatchString(prefix), prefix == stream && strings.ContainsAny(stream, "0123456789"):
		return false
	}
	found := identifier.FindStringIndex(stream[:min(len(stream), len(prefix)+len("-0000-0000-"))])
	return found == nil || found[0] >= len(prefix)
}

// NewEvent returns what it takes to write a stored event again.
func NewEvent(e *commands.Event) commands.NewEvent {
	return commands.NewEvent{
		Id: e.Id, Type: e.Type, Data: e.Data, Headers: e.Headers, Tags: e.Tags,
		SchemaVersion: e.SchemaVersion, Key: e.Key, Occurred: e.Occurred, Erased: e.Erased,
	}
}
