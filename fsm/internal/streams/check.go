package streams

import (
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

func checkStream(v *kernel.View, set *kernel.Resource, m *commands.Check) error {
	s := Load(v, set, m.Stream)
	// INVARIANT(check-tells-generations-apart): A stream that was deleted and grew back does not pass for the old one.
	if m.Generation != nil && *m.Generation != s.Head.Generation {
		return commands.RevisionConflict.Errorf("the stream is in generation %d, not %d; read it again", s.Head.Generation, *m.Generation)
	}
	return kernel.CheckRevision(m.ExpectedRevision, s.Head.Revision, "stream")
}
