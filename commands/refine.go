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
	events, tags := 0, 0
	for _, mutation := range m.Mutations {
		for _, e := range mutation.Events() {
			events, tags = events+1, tags+len(e.Tags)
		}
	}
	if tags > MaxTags {
		return tooLarge("the command's events have %d tags together, and the limit is %d; split it", tags, MaxTags)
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
	m.SchemaVersion, m.Tags = max(m.SchemaVersion, 1), distinct(m.Tags)
	switch {
	case m.Erased && len(m.Tags) > 0:
		return invalid("is erased, and so can have no tags")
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

func checkPriority(priority int32) *flaw {
	if priority < -MaxPriority || priority > MaxPriority {
		return invalid("must be from %d to %d", -MaxPriority, MaxPriority).at("priority")
	}
	return nil
}

func (m *Enqueue) refine() *flaw {
	if m.Delay != nil && m.Due != nil {
		return invalid("takes delay or due, and not both")
	}
	if f := checkPriority(m.Priority); f != nil {
		return f
	}
	if m.OnDuplicate != "" && m.UniqueKey == "" {
		return invalid("needs unique_key").at("on_duplicate")
	}
	return first(schedulable("due", m.Due), schedulable("expires", m.Expires), checkBody(m.Data, m.Headers))
}

func (m *Nack) refine() *flaw {
	if m.Final && (m.Delay != nil || m.Release) {
		return invalid("cannot have final together with delay or release")
	}
	return nil
}

func atLeastOne(field string, n *uint32) *flaw {
	if n != nil && *n == 0 {
		return invalid("must be at least 1; to stop deliveries, pause, and to lift the limit, reset it").at(field)
	}
	return nil
}

func (m *RateLimit) refine() *flaw {
	return first(atLeastOne("count", &m.Count), positive("per", m.Per))
}

func (m *Limits) refine() *flaw {
	return first(atLeastOne("max_leased", m.MaxLeased), atLeastOne("partition_max_leased", m.PartitionMaxLeased))
}

func (m *Erase) refine() *flaw {
	if m.From != nil && *m.From == 0 || m.Through != nil && *m.Through < max(m.GetFrom(), 1) {
		return invalid("needs 1 <= from <= through")
	}
	return checkErasedPointers(m.Pointers)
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
	if m.Start == "now" && m.Direction == "backward" {
		return invalid("is for reading forward; a backward read starts at the latest event anyway").at("start")
	}
	return nil
}

func (m *DeadMessagesRequest) refine() *flaw { return checkRemedy("ids", len(m.Ids), m.All, m.DiedBy) }

func (m *DeadEventsRequest) refine() *flaw {
	return checkRemedy("sequences", len(m.Sequences), m.All, m.DiedBy)
}

func checkRemedy(list string, named int, all bool, diedBy *timestamppb.Timestamp) *flaw {
	if diedBy != nil && !all {
		return invalid("needs all").at("died_by")
	}
	return first(either(list, "all", named > 0, all), schedulable("died_by", diedBy))
}

func (m *ListBacklogsRequest) refine() *flaw {
	if m.Queue != "" && m.Group != "" {
		return invalid("takes queue or group, and not both")
	}
	return nil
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

func (m *Grant) refine() *flaw {
	onCluster := m.Kind == "cluster"
	for i, permission := range m.Permissions {
		if onCluster != (permission == "backup" || permission == "monitor") {
			return invalid(`does not apply to a %s; the kind "cluster" has backup and monitor, and the other kinds have the rest`, m.Kind).atIndex("permissions", i)
		}
	}
	if onCluster && (m.Resource != "*" || m.Database != "" || m.Partition != "") {
		return invalid(`is on the cluster, and so cannot be narrowed; give just "resource": "*"`)
	}
	return nil
}

func (m *ScheduleDefinition) refine() *flaw {
	if len(m.Data)+len(m.Headers) > MaxScheduleBytes {
		return tooLarge("has data and headers of more than %d bytes together; store them in a document and refer to it", MaxScheduleBytes)
	}
	m.TimeZone, m.Missed = cmp.Or(m.TimeZone, "UTC"), cmp.Or(m.Missed, "once")
	return first(checkPriority(m.Priority), checkBody(m.Data, m.Headers))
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

// A setting is one that a request can set or reset.
type setting struct {
	name, kind   string // The kind of resource that has it.
	given, empty bool
}

func deliverySettings(r *Retry, l *Limits) []setting {
	if l == nil {
		l = new(Limits)
	}
	return []setting{
		{"lease", "queue", r.Lease != nil, false},
		{"max_attempts", "queue", r.MaxAttempts != nil, false},
		{"backoff", "queue", r.Backoff != nil, false},
		{"max_backoff", "queue", r.MaxBackoff != nil, false},
		{"rate_limit", "queue", l.RateLimit != nil, false},
		{"max_leased", "queue", l.MaxLeased != nil, false},
		{"partition_rate_limit", "queue", l.PartitionRateLimit != nil, false},
		{"partition_max_leased", "queue", l.PartitionMaxLeased != nil, false},
	}
}

func (m *PutResourceRequest) refine() *flaw {
	s := m.Settings
	f := checkSettings(m.Kind, &m.Reset_, slices.Concat([]setting{
		{"domain", m.Kind, s.Domain != "", false},
		{"protected", m.Kind, len(s.Protected) > 0, s.Protected != nil},
		{"unique", "collection", len(s.Unique) > 0, s.Unique != nil},
		{"indexes", "collection", len(s.Indexes) > 0, s.Indexes != nil},
		{"retain", "topic", s.Retain != nil, false},
		{"max_messages", "queue", s.MaxMessages != nil, false},
	}, deliverySettings(s.Retry, s.Limits)))
	return first(f, m.refineIndexChanges())
}

// A group has the settings of a queue, and types.
func (m *UpdateGroupRequest) refine() *flaw {
	s := m.Settings
	return checkSettings("queue", &m.Reset_, append(deliverySettings(s.Retry, s.Limits), setting{"types", "queue", len(s.Types) > 0, s.Types != nil}))
}

func checkSettings(kind string, resets *[]string, settings []setting) *flaw {
	for _, s := range settings {
		reset := slices.Contains(*resets, s.name)
		switch {
		case s.given && s.kind != kind:
			return invalid("applies only to a %s", s.kind).at(s.name)
		case s.given && reset:
			return invalid("is both set and reset; choose one").at(s.name)
		case !s.given && s.empty && !reset:
			// Protobuf cannot tell an empty list from none.
			*resets = append(*resets, s.name)
		}
	}
	return nil
}
