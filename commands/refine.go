package commands

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// refine applies the rules of a message that span its fields, once each field has passed its own.
func refine(m Message) *flaw {
	if r, ok := m.(interface{ refine() *flaw }); ok {
		return r.refine()
	}
	return nil
}

func count(given ...bool) (n int) {
	for _, g := range given {
		if g {
			n++
		}
	}
	return n
}

func either(a, b string, hasA, hasB bool) *flaw {
	if hasA == hasB {
		return invalid("needs either %s or %s, and not both", a, b)
	}
	return nil
}

func positive(field string, d *durationpb.Duration) *flaw {
	if d != nil && d.AsDuration() == 0 {
		return invalid("must be longer than zero").at(field)
	}
	return nil
}

func schedulable(field string, t *timestamppb.Timestamp) *flaw {
	if t != nil && (t.Seconds <= 0 || t.AsTime().Year() > MaxYear) {
		return invalid("must lie after 1970-01-01T00:00:00Z, and in the year %d at the latest", MaxYear).at(field)
	}
	return nil
}

func first(flaws ...*flaw) *flaw {
	for _, f := range flaws {
		if f != nil {
			return f
		}
	}
	return nil
}

// A default is left out, so that naming it and omitting it are the same content.
func (m *Meta) refine() *flaw {
	if m.Database == Default {
		m.Database = ""
	}
	if m.Partition == Default {
		m.Partition = ""
	}
	return nil
}

func (m *CommitRequest) refine() *flaw {
	events := 0
	for _, mutation := range m.Mutations {
		events += len(mutation.Events())
	}
	if events > MaxEvents {
		return tooLarge("the command has %d events, and the limit is %d; split it", events, MaxEvents)
	}
	return nil
}

// Events returns those of an append or a publish.
func (m *Mutation) Events() []*NewEvent {
	if m.Append != nil {
		return m.Append.Events
	}
	return m.Publish.GetEvents()
}

func (m *NewEvent) refine() *flaw {
	m.SchemaVersion = max(m.SchemaVersion, 1)
	switch {
	case m.Erased && len(m.Data)+len(m.Headers) > 0:
		return invalid("is erased, and so can have no data or headers")
	case !m.Erased && len(m.Data) == 0:
		return missing().at("data")
	}
	return checkBody(m.Data, m.Headers)
}

func (m *Log) refine() *flaw {
	if (m.Set != "") != (m.Stream != "") || (m.Set != "") == (m.Topic != "") {
		return invalid("needs either set and stream, or topic")
	}
	return nil
}

func (m *Enqueue) refine() *flaw {
	if m.Delay != nil && m.Due != nil {
		return invalid("takes delay or due, and not both")
	}
	return first(schedulable("due", m.Due), schedulable("expires", m.Expires), checkBody(m.Data, m.Headers))
}

func (m *Nack) refine() *flaw {
	if count(m.Delay != nil, m.Final, m.Release) > 1 {
		return invalid("takes only one of delay, final and release")
	}
	return nil
}

func (m *Erase) refine() *flaw {
	if m.From != nil && *m.From == 0 || m.Through != nil && *m.Through < max(m.GetFrom(), 1) {
		return invalid("needs 1 <= from <= through")
	}
	return nil
}

func (m *Extend) refine() *flaw   { return positive("lease", m.Lease) }
func (m *Claiming) refine() *flaw { return positive("lease", m.Lease) }
func (m *Retry) refine() *flaw    { return positive("lease", m.Lease) }

func (m *ClaimRequest) refine() *flaw {
	return first(positive("lease", m.Lease), schedulable("due", m.Due))
}

func (m *ReadStreamRequest) refine() *flaw {
	if m.Cursor != "" && (m.After != nil || m.Before != nil) {
		return invalid("holds the range of its first page; leave out after and before").at("cursor")
	}
	return nil
}

func (m *ReadEventsRequest) refine() *flaw {
	if m.Start == "now" && m.After != 0 {
		return invalid(`takes after or "start": "now", and not both`)
	}
	return nil
}

func (m *DeadMessagesRequest) refine() *flaw { return either("ids", "all", len(m.Ids) > 0, m.All) }

func (m *DeadEventsRequest) refine() *flaw {
	return either("sequences", "all", len(m.Sequences) > 0, m.All)
}

func (m *Source) refine() *flaw { return either("set", "topic", m.Set != "", m.Topic != "") }

func (m *GroupSource) refine() *flaw     { return checkSource(m.Set, m.Stream, m.Topic) }
func (m *ListPinsRequest) refine() *flaw { return checkSource(m.Set, m.Stream, m.Topic) }

func checkSource(set, stream, topic string) *flaw {
	if stream != "" && set == "" {
		return invalid("needs set").at("stream")
	}
	return either("set", "topic", set != "", topic != "")
}

func (m *ScheduleDefinition) refine() *flaw {
	if len(m.Data)+len(m.Headers) > MaxScheduleBytes {
		return tooLarge("has data and headers of more than %d bytes together; store them in a document and refer to it", MaxScheduleBytes)
	}
	m.TimeZone, m.Missed = cmp.Or(m.TimeZone, "UTC"), cmp.Or(m.Missed, "once")
	return checkBody(m.Data, m.Headers)
}

func (m *Settings) refine() *flaw {
	for i, pointer := range m.Protected {
		if root, _, _ := strings.Cut(pointer[1:], "/"); !jsontext.Pointer(pointer).IsValid() || root != "data" && root != "headers" {
			return invalid("must be a JSON pointer that starts with /data or /headers").atIndex("protected", i)
		}
	}
	for i, pointer := range m.Unique {
		if !jsontext.Pointer(pointer).IsValid() || slices.Index(m.Unique, pointer) < i {
			return invalid("must be a JSON pointer into data, such as /email, given once").atIndex("unique", i)
		}
	}
	return first(positive("retain", m.Retain), namedOnce("indexes", m.Indexes))
}

func (m *PutResourceRequest) refine() *flaw {
	s := m.Settings
	for _, setting := range []struct {
		name, kind   string
		given, empty bool
	}{
		{"domain", m.Kind, s.Domain != "", false},
		{"protected", m.Kind, len(s.Protected) > 0, s.Protected != nil},
		{"unique", "collection", len(s.Unique) > 0, s.Unique != nil},
		{"indexes", "collection", len(s.Indexes) > 0, s.Indexes != nil},
		{"retain", "topic", s.Retain != nil, false},
		{"lease", "queue", s.Retry.Lease != nil, false},
		{"max_attempts", "queue", s.Retry.MaxAttempts != nil, false},
		{"backoff", "queue", s.Retry.Backoff != nil, false},
		{"max_backoff", "queue", s.Retry.MaxBackoff != nil, false},
		{"max_messages", "queue", s.MaxMessages != nil, false},
	} {
		reset := slices.Contains(m.Reset_, setting.name)
		switch {
		case setting.given && setting.kind != m.Kind:
			return invalid("applies only to a %s", setting.kind).at(setting.name)
		case setting.given && reset:
			return invalid("is both set and reset; choose one").at(setting.name)
		case !setting.given && setting.empty && !reset:
			// Protobuf cannot tell an empty list from none.
			m.Reset_ = append(m.Reset_, setting.name)
		}
	}
	return m.refineIndexChanges()
}
