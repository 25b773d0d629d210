package streams

import (
	"slices"
	"strings"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// selection is the events of a partition that a request asks for and may read.
type selection struct {
	*commands.ReadEventsRequest
	named []*kernel.Resource
	// sources is by number, with nil for one that is not selected. Without named ones, it grows as
	// they are met. A selection of just one has none.
	sources map[uint64]*kernel.Resource
	first   [1]*kernel.Resource // Memory for named.
}

var selections = kernel.PerRequest[selection]()

func selectEvents(v *kernel.View, m *commands.ReadEventsRequest) (*selection, error) {
	s := selections.New(v)
	if s.ReadEventsRequest = m; len(m.Sets)+len(m.Topics) == 1 {
		s.named = s.first[:0]
	} else {
		s.sources = map[uint64]*kernel.Resource{}
	}
	for _, set := range m.Sets {
		s.named = append(s.named, v.Resource(kernel.SetKind, set))
	}
	for _, topic := range m.Topics {
		s.named = append(s.named, v.Resource(kernel.TopicKind, topic))
	}
	for _, r := range s.named {
		if err := v.Require(r, s.needs(r)); err != nil {
			return nil, err
		}
		if s.sources != nil {
			s.sources[r.Id] = r
		}
	}
	return s, v.RequirePartition()
}

// needs returns the permissions that it takes to search a source.
func (s *selection) needs(r *kernel.Resource) kernel.Permission {
	// INVARIANT(tag-queries-need-raw): Nobody can test a guess at a tag that is hidden from them.
	if len(r.Settings.GetProtected()) > 0 && slices.ContainsFunc(s.Query, hasTags) {
		return kernel.MayRead | kernel.MayRaw
	}
	return kernel.MayRead
}

func hasTags(item *commands.QueryItem) bool { return len(item.Tags) > 0 }

// onlyTagged reports whether no event without tags is selected.
func (s *selection) onlyTagged() bool {
	return len(s.Query) > 0 && !slices.ContainsFunc(s.Query, func(item *commands.QueryItem) bool { return !hasTags(item) })
}

// source returns the selected source with this number, or nil.
func (s *selection) source(v *kernel.View, id uint64) *kernel.Resource {
	r, met := s.sources[id]
	if s.sources == nil && s.named[0].Id == id {
		r = s.named[0]
	}
	if !met && s.named == nil {
		// INVARIANT(unfiltered-reads-are-filtered): A read of everything leaves out what the caller may not read.
		if r = v.Holder(v.Partition(), id); r != nil && !v.Allows(r, kernel.MayRead) {
			r = nil
		}
		s.sources[id] = r
	}
	if r != nil && r.Kind == kernel.TopicKind && s.Stream+s.StreamPrefix != "" {
		return nil
	}
	return r
}

// eachCandidate visits the named sources, or else all resources of the partition.
func (s *selection) eachCandidate(v *kernel.View, visit func(*kernel.Resource) bool) {
	if s.named == nil {
		v.ResourcesOf(v.Partition(), visit)
	}
	for _, r := range s.named {
		if !visit(r) {
			return
		}
	}
}

func (s *selection) matches(e *Event) bool {
	return !e.Purged() && (len(s.Types) == 0 || slices.Contains(s.Types, e.Type)) &&
		(s.Stream == "" || s.Stream == e.Stream) && strings.HasPrefix(e.Stream, s.StreamPrefix) &&
		commands.QueryMatches(s.Query, e.Type, e.Tags)
}

// history is the shortest one that has all the selected events.
func (s *selection) history(v *kernel.View) History {
	switch {
	case len(s.named) != 1:
		return PartitionHistory(v.Partition())
	case s.Stream != "":
		return Load(v, s.named[0], s.Stream).History()
	}
	return sourceHistory(s.named[0])
}

// purgedAfter returns a selected source that has a gap above a sequence, unless gaps are allowed. Backward,
// it is the one whose gap comes first.
func (s *selection) purgedAfter(v *kernel.View, after uint64) (purged *kernel.Resource) {
	if s.AllowGaps || v.Partition().PurgedSequence <= after {
		return nil
	}
	s.eachCandidate(v, func(r *kernel.Resource) bool {
		if r.Stats.PurgedSequence > after && s.source(v, r.Id) != nil {
			purged, after = r, r.Stats.PurgedSequence
		}
		return purged == nil || s.Direction == "backward"
	})
	return purged
}
