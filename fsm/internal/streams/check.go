package streams

import (
	"cmp"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

var streamCondition = kernel.Condition{
	Matches: func(m *commands.Check) bool { return m.Stream != "" },
	Target: func(v *kernel.View, m *commands.Check) (*kernel.Resource, error) {
		return v.Open(kernel.SetKind, m.Set, kernel.MayRead)
	},
	Test: checkStream,
}

var queryCondition = kernel.Condition{
	Matches: func(m *commands.Check) bool { return len(m.Sets)+len(m.Topics) > 0 },
	Target:  queryTarget,
	Test:    checkQuery,
}

var checkRequests = kernel.PerRequest[commands.ReadEventsRequest]()

func selectChecked(v *kernel.View, m *commands.Check) (*selection, error) {
	request := checkRequests.New(v)
	request.Sets, request.Topics, request.Query = m.Sets, m.Topics, m.Query
	return selectEvents(v, request)
}

// queryTarget returns the first source, which stands for the domain of all.
func queryTarget(v *kernel.View, m *commands.Check) (*kernel.Resource, error) {
	s, err := selectChecked(v, m)
	if err != nil {
		return nil, err
	}
	for _, r := range s.named[1:] {
		if err := kernel.CheckSameDomain(s.named[0], r); err != nil {
			return nil, err
		}
	}
	return s.named[0], nil
}

func checkQuery(v *kernel.View, _ *kernel.Resource, m *commands.Check) error {
	s, err := selectChecked(v, m)
	if err != nil {
		return err
	}
	rest := span{low: m.After, high: v.Partition().Sequence, backward: true} // The newest postings are nearest.
	if rest.low > rest.high {
		return commands.RevisionConflict.Errorf("the partition is at sequence %d, which is below after; read it again", rest.high)
	}
	// INVARIANT(deleted-is-no-miss): A check never passes over the deletion of events that may have matched.
	if 0 < m.After && m.After < v.Partition().Origin || slices.ContainsFunc(s.named, func(r *kernel.Resource) bool { return deletedAfter(v, r, m.After) }) {
		return commands.RevisionConflict.Errorf("a source or the partition was deleted after sequence %d; read again", m.After)
	}
	var conflict error
	err = s.search(v, &rest, 1, func() bool { return conflict != nil }, func(source *kernel.Resource, e *Event) {
		conflict = commands.RevisionConflict.Errorf("the event at sequence %d of %s %q matches; read again", e.Sequence, source.Kind, source.Name)
	})
	// INVARIANT(match-fails-the-check): A commit goes through only if no event after its sequence matches its query.
	if err = cmp.Or(err, conflict); err != nil {
		return err
	}
	// INVARIANT(purged-is-no-miss): A check never passes over purged events, which may have matched.
	if r := s.purgedAfter(v, m.After); r != nil {
		return v.MissedExpectation(commands.HistoryUnavailable.Errorf("%s %q has purged events up to sequence %d, which may have matched; check after that",
			r.Kind, r.Name, r.Stats.PurgedSequence))
	}
	// INVARIANT(unfinished-search-is-no-miss): A check that runs out of budget does not pass.
	if !rest.empty() {
		return kernel.OverBudget("read the query first, and check after the last page's next")
	}
	return nil
}

func checkStream(v *kernel.View, set *kernel.Resource, m *commands.Check) error {
	s := Load(v, set, m.Stream)
	// INVARIANT(check-tells-generations-apart): A stream that was deleted and grew back does not pass for the old one.
	if m.Generation != nil && *m.Generation != s.Head.Generation {
		return commands.RevisionConflict.Errorf("the stream is in generation %d, not %d; read it again", s.Head.Generation, *m.Generation)
	}
	return kernel.CheckRevision(m.ExpectedRevision, s.Head.Revision, "stream")
}
