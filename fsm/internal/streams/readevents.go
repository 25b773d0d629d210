package streams

import (
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/internal/watch"
)

func (s *selection) page(v *kernel.View, after uint64) (*commands.EventPage, error) {
	rest := span{low: after, high: v.Partition().Sequence, backward: s.Direction == "backward"}
	if s.Before != nil {
		rest.high = min(rest.high, max(*s.Before, 1)-1)
	}
	if err := s.checkNotDeleted(v, after); err != nil {
		return nil, err
	}
	// INVARIANT(no-silent-gap-in-partition): A reader of a partition is told when its sources were
	// purged past its sequence.
	purged := s.purgedAfter(v, after)
	if purged != nil && !rest.backward {
		return nil, GapProblem(purged)
	} else if purged != nil {
		rest.low = purged.Stats.PurgedSequence
	}
	p := kernel.NewPage[*commands.Event](s.Limit, 0)
	err := s.search(v, &rest, p.Limit()+1, p.Full, func(source *kernel.Resource, e *Event) { p.Add(Show(v, source, e)) })
	// INVARIANT(no-silent-gap-backward): A backward read gives what lies above a purge, and never ends there.
	if err == nil && purged != nil && rest.empty() && len(p.Items) == 0 {
		err = GapProblem(purged)
	}
	if err != nil {
		return nil, err
	}
	return kernel.FitPage(v, p, func(events []*commands.Event) *commands.EventPage {
		page := &commands.EventPage{Cut: v.Cut(), Events: events, Next: rest.low, HasMore: !rest.empty() || purged != nil}
		if rest.backward {
			page.Next, page.Head = rest.high+1, v.Partition().Sequence
		}
		if len(events) < len(p.Items) {
			page.Next, page.HasMore = events[len(events)-1].Sequence, true
		}
		return page
	})
}

// GapProblem refuses a read that would skip a source's purged events.
func GapProblem(r *kernel.Resource) error {
	return commands.HistoryUnavailable.Errorf("%s %q has purged events up to sequence %d; start after that, or set allow_gaps",
		r.Kind, r.Name, r.Stats.PurgedSequence)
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
	if f.request.Direction == "backward" || f.request.Before != nil {
		return nil, kernel.Wait{}, commands.Validation.Errorf("a follow reads forward without end; leave out direction and before")
	}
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
