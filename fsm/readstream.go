package fsm

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

func readStream(v *view, m *commands.ReadStreamRequest) (*commands.StreamPage, error) {
	source, err := v.openSource(m.Log.Set, m.Log.Topic, mayRead)
	if err != nil {
		return nil, err
	}
	s, err := v.streamAt(source, m.Log.Stream, m.Log.Generation)
	if err != nil {
		return nil, err
	}
	subject := newKey(headTable).number(s.head.Generation).last(string(s.headKey))
	span, err := v.span(s, subject, m)
	if err != nil {
		return nil, err
	}
	// INVARIANT(no-silent-gap): A reader is told when events that it asked for were purged.
	if span.Low < min(span.High, s.head.Purged) {
		return nil, s.purgedProblem()
	}
	p := newPage[*commands.Event](m.Limit, m.MaxBytes)
	v.walk(s.history(), span.Low, span.High, span.Backward, func(e *event) bool {
		p.add(v.show(source, e))
		return v.spend(e.size) && !p.full()
	})
	return fit(v, p, func(events []*commands.Event) *commands.StreamPage {
		reply := &commands.StreamPage{Cut: v.cut(), Events: events, Head: span.Head, More: &commands.More{}}
		rest := &statepb.Cursor{Head: span.Head, Low: span.Low, High: span.High, Backward: span.Backward}
		if span.Backward {
			rest.High -= uint64(len(events))
		} else {
			rest.Low += uint64(len(events))
		}
		if rest.Low < rest.High {
			reply.More = v.more(subject, rest)
		}
		return reply
	})
}

// span returns the revisions that a read covers.
func (v *view) span(s *stream, subject key, m *commands.ReadStreamRequest) (*statepb.Cursor, error) {
	backward := m.Direction == "backward"
	// INVARIANT(cursor-freezes-cut): Later pages keep the head and the floor of the first.
	if m.Cursor != "" {
		span, err := v.openCursor(subject, m.Cursor)
		switch {
		case err != nil:
		case m.Direction != "" && backward != span.Backward:
			err = commands.Validation.Errorf("the cursor reads in the other direction; leave out direction")
		case span.High > s.head.Revision:
			err = commands.Unavailable.Errorf("this node is behind the one that issued the cursor; try again, or read with min_position")
		}
		return span, err
	}
	span := &statepb.Cursor{Head: showHead(&s.head), Low: s.head.Purged, High: s.head.Revision, Backward: backward}
	if m.After != nil {
		span.Low = *m.After
	}
	if m.Before != nil {
		span.High = min(span.High, max(*m.Before, 1)-1)
	}
	return span, nil
}

func (s *stream) purgedProblem() error {
	return commands.HistoryUnavailable.Errorf("%s is purged through revision %d; start after that", s, s.head.Purged)
}
