package fsm

import (
	"slices"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/watch"
)

// selection is the events of a partition that a request asks for and may read.
type selection struct {
	*commands.ReadEventsRequest
	named []*resource
	// sources is by number, with nil for one that is not selected. Without named ones, it grows as
	// they are met.
	sources map[uint64]*resource
}

func (v *view) selectEvents(m *commands.ReadEventsRequest) (*selection, error) {
	s := &selection{ReadEventsRequest: m, sources: map[uint64]*resource{}}
	for _, set := range m.Sets {
		s.named = append(s.named, v.resource(setKind, set))
	}
	for _, topic := range m.Topics {
		s.named = append(s.named, v.resource(topicKind, topic))
	}
	for _, r := range s.named {
		if err := v.require(r, mayRead); err != nil {
			return nil, err
		}
		s.sources[r.Id] = r
	}
	return s, nil
}

// source returns the selected source with this number, or nil.
func (s *selection) source(v *view, id uint64) *resource {
	r, met := s.sources[id]
	if !met && s.named == nil {
		// INVARIANT(unfiltered-reads-are-filtered): A read of everything leaves out what the caller may not read.
		if r = v.resourceIn(v.partition(), v.definitionNumbered(id)); !v.allows(r, mayRead) {
			r = nil
		}
		s.sources[id] = r
	}
	if r != nil && r.kind == topicKind && s.Stream+s.StreamPrefix != "" {
		return nil
	}
	return r
}

func (s *selection) matches(e *event) bool {
	return !e.purged() && (len(s.Types) == 0 || slices.Contains(s.Types, e.Type)) &&
		(s.Stream == "" || s.Stream == e.Stream) && strings.HasPrefix(e.Stream, s.StreamPrefix)
}

// history is the shortest one that has all the selected events.
func (s *selection) history(v *view) history {
	switch {
	case len(s.named) != 1:
		return v.partition().history()
	case s.Stream != "":
		return v.stream(s.named[0], s.Stream).history()
	}
	return s.named[0].history()
}

func (s *selection) checkNoGap(v *view, after uint64) (err error) {
	if s.AllowGaps || v.partition().PurgedSequence <= after {
		return nil
	}
	check := func(r *resource) bool {
		if r.stats.PurgedSequence > after && s.source(v, r.Id) != nil {
			err = r.gapProblem()
		}
		return err == nil
	}
	if s.named == nil {
		v.resourcesOf(v.partition(), check)
	}
	for _, r := range s.named {
		check(r)
	}
	return err
}

func (r *resource) gapProblem() error {
	return commands.HistoryUnavailable.Errorf("%s %q has purged events up to sequence %d; start after that, or set allow_gaps",
		r.kind, r.name, r.stats.PurgedSequence)
}

func (s *selection) page(v *view, after uint64) (*commands.EventPage, error) {
	// INVARIANT(no-silent-gap-in-partition): A reader of a partition is told when its sources were
	// purged past its place.
	if err := s.checkNoGap(v, after); err != nil {
		return nil, err
	}
	p := newPage[*commands.Event](s.Limit, 0)
	next, stopped := after, false
	v.walkAfter(s.history(v), after, func(e *event) bool {
		if stopped = p.full() || !v.spend(e.size); stopped {
			return false
		}
		if r := s.source(v, e.source); r != nil && s.matches(e) {
			p.add(v.show(r, e))
		}
		next = e.Sequence
		return true
	})
	if !stopped {
		next = max(after, v.partition().Sequence)
	}
	return fit(v, p, func(events []*commands.Event) *commands.EventPage {
		if len(events) < len(p.items) {
			return &commands.EventPage{Cut: v.cut(), Events: events, Next: events[len(events)-1].Sequence, HasMore: true}
		}
		return &commands.EventPage{Cut: v.cut(), Events: events, Next: next, HasMore: stopped}
	})
}

func (s *selection) start(v *view) uint64 {
	if s.Start == "now" {
		return v.partition().Sequence
	}
	return s.After
}

func (s *selection) topics(v *view) []watch.Topic {
	if s.named == nil {
		return []watch.Topic{v.partition().topic()}
	}
	topics := make([]watch.Topic, len(s.named))
	for i, r := range s.named {
		topics[i] = r.topic()
	}
	return topics
}

func readEvents(v *view, m *commands.ReadEventsRequest) (*commands.EventPage, error) {
	s, err := v.selectEvents(m)
	if err != nil {
		return nil, err
	}
	return s.page(v, s.start(v))
}

// follower is the place of an events/follow.
type follower struct {
	request *commands.ReadEventsRequest
	after   uint64 // read so far
	told    uint64 // the next of the last page sent
	toldAt  int64  // 0 before the first page
}

// A follower whose filter matches nothing hears this often how far it has come, so that it can
// resume from there.
const progressInterval = time.Second

func followEvents(m *commands.ReadEventsRequest) itemSource { return &follower{request: m} }

func (f *follower) next(v *view) (commands.Message, Wait, error) {
	s, err := v.selectEvents(f.request)
	if err != nil {
		return nil, Wait{}, err
	}
	if f.toldAt == 0 {
		f.after = s.start(v)
	}
	page, err := s.page(v, f.after)
	if err != nil {
		return nil, Wait{}, err
	}
	f.after = page.Next
	progressDue := f.toldAt + int64(progressInterval)
	if f.toldAt == 0 || len(page.Events) > 0 || page.HasMore || f.after != f.told && v.now >= progressDue {
		f.told, f.toldAt = f.after, v.now
		return page, Wait{}, nil
	}
	wait := Wait{Topics: s.topics(v)}
	if f.after != f.told {
		wait.Due = time.Unix(0, progressDue)
	}
	return nil, wait, nil
}
