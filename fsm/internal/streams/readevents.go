package streams

import (
	"slices"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/internal/watch"
)

// selection is the events of a partition that a request asks for and may read.
type selection struct {
	*commands.ReadEventsRequest
	named []*kernel.Resource
	// sources is by number, with nil for one that is not selected. Without named ones, it grows as
	// they are met.
	sources map[uint64]*kernel.Resource
}

func selectEvents(v *kernel.View, m *commands.ReadEventsRequest) (*selection, error) {
	s := &selection{ReadEventsRequest: m, sources: map[uint64]*kernel.Resource{}}
	for _, set := range m.Sets {
		s.named = append(s.named, v.Resource(kernel.SetKind, set))
	}
	for _, topic := range m.Topics {
		s.named = append(s.named, v.Resource(kernel.TopicKind, topic))
	}
	for _, r := range s.named {
		if err := v.Require(r, kernel.MayRead); err != nil {
			return nil, err
		}
		s.sources[r.Id] = r
	}
	return s, v.RequirePartition()
}

// source returns the selected source with this number, or nil.
func (s *selection) source(v *kernel.View, id uint64) *kernel.Resource {
	r, met := s.sources[id]
	if !met && s.named == nil {
		// INVARIANT(unfiltered-reads-are-filtered): A read of everything leaves out what the caller may not read.
		if r = v.ResourceIn(v.Partition(), v.DefinitionNumbered(id)); !v.Allows(r, kernel.MayRead) {
			r = nil
		}
		s.sources[id] = r
	}
	if r != nil && r.Kind == kernel.TopicKind && s.Stream+s.StreamPrefix != "" {
		return nil
	}
	return r
}

func (s *selection) matches(e *Event) bool {
	return !e.Purged() && (len(s.Types) == 0 || slices.Contains(s.Types, e.Type)) &&
		(s.Stream == "" || s.Stream == e.Stream) && strings.HasPrefix(e.Stream, s.StreamPrefix)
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

func (s *selection) checkNoGap(v *kernel.View, after uint64) (err error) {
	if s.AllowGaps || v.Partition().PurgedSequence <= after {
		return nil
	}
	check := func(r *kernel.Resource) bool {
		if r.Stats.PurgedSequence > after && s.source(v, r.Id) != nil {
			err = GapProblem(r)
		}
		return err == nil
	}
	if s.named == nil {
		v.ResourcesOf(v.Partition(), check)
	}
	for _, r := range s.named {
		check(r)
	}
	return err
}

// GapProblem refuses a read that would skip a source's purged events.
func GapProblem(r *kernel.Resource) error {
	return commands.HistoryUnavailable.Errorf("%s %q has purged events up to sequence %d; start after that, or set allow_gaps",
		r.Kind, r.Name, r.Stats.PurgedSequence)
}

func (s *selection) page(v *kernel.View, after uint64) (*commands.EventPage, error) {
	// INVARIANT(no-silent-gap-in-partition): A reader of a partition is told when its sources were
	// purged past its sequence.
	if err := s.checkNoGap(v, after); err != nil {
		return nil, err
	}
	p := kernel.NewPage[*commands.Event](s.Limit, 0)
	next, stopped := after, false
	walkAfter(v, s.history(v).Expecting(p.Limit()+1), after, func(e *Event) bool {
		if stopped = p.Full() || !v.Spend(e.Size); stopped {
			return false
		}
		next = e.Sequence
		if r := s.source(v, e.SourceID); r != nil && s.matches(e) {
			p.Add(Show(v, r, e))
		} else {
			e.Release()
		}
		return true
	})
	if !stopped {
		next = max(after, v.Partition().Sequence)
	}
	return kernel.FitPage(v, p, func(events []*commands.Event) *commands.EventPage {
		if len(events) < len(p.Items) {
			return &commands.EventPage{Cut: v.Cut(), Events: events, Next: events[len(events)-1].Sequence, HasMore: true}
		}
		return &commands.EventPage{Cut: v.Cut(), Events: events, Next: next, HasMore: stopped}
	})
}

func (s *selection) start(v *kernel.View) uint64 {
	if s.Start == "now" {
		return v.Partition().Sequence
	}
	return s.After
}

func (s *selection) topics(v *kernel.View) []watch.Topic {
	if s.named == nil {
		return []watch.Topic{v.Partition().Topic()}
	}
	topics := make([]watch.Topic, len(s.named))
	for i, r := range s.named {
		topics[i] = r.Topic()
	}
	return topics
}

func readEvents(v *kernel.View, m *commands.ReadEventsRequest) (*commands.EventPage, error) {
	s, err := selectEvents(v, m)
	if err != nil {
		return nil, err
	}
	return s.page(v, s.start(v))
}

// follower is how far an events/follow has come.
type follower struct {
	request *commands.ReadEventsRequest
	after   uint64 // read so far
	told    uint64 // the next of the last page sent
	toldAt  int64  // 0 before the first page
}

// A follower whose filter matches nothing hears this often how far it has come, so that it can
// resume from there.
const progressInterval = time.Second

func followEvents(m *commands.ReadEventsRequest) kernel.ItemSource { return &follower{request: m} }

func (f *follower) Next(v *kernel.View) (commands.Message, kernel.Wait, error) {
	s, err := selectEvents(v, f.request)
	if err != nil {
		return nil, kernel.Wait{}, err
	}
	if f.toldAt == 0 {
		f.after = s.start(v)
	}
	page, err := s.page(v, f.after)
	if err != nil {
		return nil, kernel.Wait{}, err
	}
	f.after = page.Next
	progressDue := f.toldAt + int64(progressInterval)
	if f.toldAt == 0 || len(page.Events) > 0 || page.HasMore || f.after != f.told && v.Now >= progressDue {
		f.told, f.toldAt = f.after, v.Now
		return page, kernel.Wait{}, nil
	}
	wait := kernel.Wait{Topics: s.topics(v)}
	if f.after != f.told {
		wait.Due = time.Unix(0, progressDue)
	}
	return nil, wait, nil
}

func (*follower) NoteSent(*commands.End) {}
