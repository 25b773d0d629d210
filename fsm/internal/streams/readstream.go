package streams

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

func readStream(v *kernel.View, m *commands.ReadStreamRequest) (*commands.StreamPage, error) {
	source, err := v.OpenSource(m.Log.Set, m.Log.Topic, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	s, err := LoadAt(v, source, m.Log.Stream, m.Log.Generation)
	if err != nil {
		return nil, err
	}
	subject := kernel.NewKey(headTable).Number(s.Head.Generation).Last(string(s.headKey))
	span, err := spanOf(v, s, subject, m)
	if err != nil {
		return nil, err
	}
	// INVARIANT(no-silent-gap): A reader is told when events that it asked for were purged.
	if span.Low < min(span.High, s.Head.Purged) {
		return nil, s.purgedProblem()
	}
	p := kernel.NewPage[*commands.Event](m.Limit, m.MaxBytes)
	Walk(v, s.History().Expecting(p.Limit()), span.Low, span.High, span.Backward, func(e *Event) bool {
		p.Add(Show(v, source, e))
		return v.Spend(e.Size) && !p.Full()
	})
	return kernel.FitPage(v, p, func(events []*commands.Event) *commands.StreamPage {
		reply := &commands.StreamPage{Cut: v.Cut(), Events: events, Head: span.Head, More: &commands.More{}}
		rest := &statepb.Cursor{Head: span.Head, Low: span.Low, High: span.High, Backward: span.Backward}
		if span.Backward {
			rest.High -= uint64(len(events))
		} else {
			rest.Low += uint64(len(events))
		}
		if rest.Low < rest.High {
			reply.More = v.MorePages(subject, rest)
		}
		return reply
	})
}

// spanOf returns the revisions that a read covers.
func spanOf(v *kernel.View, s *Stream, subject kernel.Key, m *commands.ReadStreamRequest) (*statepb.Cursor, error) {
	backward := m.Direction == "backward"
	// INVARIANT(cursor-freezes-cut): Later pages keep the head and the floor of the first.
	if m.Cursor != "" {
		span, err := v.OpenCursor(subject, m.Cursor)
		switch {
		case err != nil:
		case m.Direction != "" && backward != span.Backward:
			err = commands.Validation.Errorf("the cursor reads in the other direction; leave out direction")
		case span.High > s.Head.Revision:
			err = commands.Unavailable.Errorf("this node is behind the one that issued the cursor; try again, or read with min_position")
		}
		return span, err
	}
	span := &statepb.Cursor{Head: showHead(&s.Head), Low: s.Head.Purged, High: s.Head.Revision, Backward: backward}
	if m.After != nil {
		span.Low = *m.After
	}
	if m.Before != nil {
		span.High = min(span.High, max(*m.Before, 1)-1)
	}
	return span, nil
}

func (s *Stream) purgedProblem() error {
	return commands.HistoryUnavailable.Errorf("%s is purged through revision %d; start after that", s, s.Head.Purged)
}
