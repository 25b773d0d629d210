package documents

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

var collectionCondition = kernel.Condition{
	Matches: func(m *commands.Check) bool { return m.Collection != "" },
	Target: func(v *kernel.View, m *commands.Check) (*kernel.Resource, error) {
		// INVARIANT(check-needs-read): A check tells nothing to a caller who could not have read it.
		return v.Open(kernel.CollectionKind, m.Collection, kernel.MayRead)
	},
	Test: func(v *kernel.View, collection *kernel.Resource, m *commands.Check) error {
		switch {
		case m.Unique != nil:
			return checkUntaken(v, collection, m.Unique)
		case m.Range != nil:
			return checkRange(v, collection, m.Range)
		}
		return checkDocument(v, collection, m.Id, *m.ExpectedRevision)
	},
}

func checkDocument(v *kernel.View, collection *kernel.Resource, id string, revision uint64) error {
	d := load(v, collection, id)
	if !v.SpendBytes(len(d.Data)) {
		return kernel.OverBudget("check fewer large documents at once")
	}
	return kernel.CheckRevision(&revision, d.liveRevision(), "document")
}

func checkUntaken(v *kernel.View, collection *kernel.Resource, m *commands.UniqueValue) error {
	id, err := holderOf(v, collection, m)
	if id != "" {
		return commands.RevisionConflict.Errorf("a document has this value at %s now; read it again", m.Pointer)
	}
	return err
}
