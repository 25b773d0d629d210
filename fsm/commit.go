package fsm

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/fault"
)

func commit(tx *txn, m *commands.CommitRequest) (*commands.Receipt, error) {
	// Every grant is checked before any mutation runs.
	targets := make([]*resource, len(m.Mutations))
	for i, mutation := range m.Mutations {
		var err error
		if targets[i], err = tx.target(mutation); err != nil {
			return nil, inMutation(i, err)
		}
	}
	if err := checkOneDomain(targets); err != nil {
		return nil, err
	}
	receipt := &commands.Receipt{Results: make([]*commands.Result, len(m.Mutations))}
	for i, mutation := range m.Mutations {
		if i > 0 {
			fault.Point("between-mutations")
		}
		var err error
		if receipt.Results[i], err = tx.mutate(targets[i], mutation); err != nil {
			return nil, inMutation(i, err)
		}
	}
	return receipt, nil
}

// target opens the resource that a mutation acts on, with the permission that it needs.
func (tx *txn) target(m *commands.Mutation) (*resource, error) {
	switch {
	case m.Append != nil:
		return tx.open(setKind, m.Append.Set, mayWrite)
	case m.Publish != nil:
		return tx.open(topicKind, m.Publish.Topic, mayWrite)
	case m.PutDocument != nil:
		return tx.open(collectionKind, m.PutDocument.Collection, mayWrite)
	case m.DeleteDocument != nil:
		return tx.open(collectionKind, m.DeleteDocument.Collection, mayWrite)
	case m.Enqueue != nil:
		return tx.open(queueKind, m.Enqueue.Queue, mayWrite)
	case m.Cancel != nil:
		return tx.open(queueKind, m.Cancel.Queue, mayWrite)
	case m.Ack != nil:
		return tx.openByToken(m.Ack.Token)
	case m.Nack != nil:
		return tx.openByToken(m.Nack.Token)
	case m.Extend != nil:
		return tx.openByToken(m.Extend.Token)
	case m.StoreSnapshot != nil:
		return tx.open(setKind, m.StoreSnapshot.Set, maySnapshot)
	case m.Purge != nil:
		return tx.openSource(m.Purge.Log.Set, m.Purge.Log.Topic, mayPurge)
	case m.Erase != nil:
		return tx.openSource(m.Erase.Log.Set, m.Erase.Log.Topic, mayPurge)
	case m.DeleteStream != nil:
		return tx.open(setKind, m.DeleteStream.Set, mayPurge)
	}
	return nil, nil // The inbox is no resource.
}

func (tx *txn) mutate(r *resource, m *commands.Mutation) (*commands.Result, error) {
	switch {
	case m.Append != nil:
		return appendEvents(tx, r, m.Append)
	case m.Publish != nil:
		return appendEvents(tx, r, &commands.Append{Events: m.Publish.Events, Generation: m.Publish.Generation, SkipKnown: m.Publish.SkipKnown})
	case m.PutDocument != nil:
		return putDocument(tx, r, m.PutDocument)
	case m.DeleteDocument != nil:
		return deleteDocument(tx, r, m.DeleteDocument)
	case m.Enqueue != nil:
		return enqueue(tx, r, m.Enqueue)
	case m.Cancel != nil:
		return cancel(tx, r, m.Cancel)
	case m.Ack != nil:
		return ack(tx, r, m.Ack)
	case m.Nack != nil:
		return nack(tx, r, m.Nack)
	case m.Extend != nil:
		return extend(tx, m.Extend)
	case m.StoreSnapshot != nil:
		return storeSnapshot(tx, r, m.StoreSnapshot)
	case m.Purge != nil:
		return purge(tx, r, m.Purge)
	case m.Erase != nil:
		return erase(tx, r, m.Erase)
	case m.DeleteStream != nil:
		return deleteStream(tx, r, m.DeleteStream)
	}
	return markInbox(tx, m.Inbox)
}

func checkOneDomain(targets []*resource) error {
	var first *resource
	for i, r := range targets {
		switch {
		case r == nil:
		case first == nil:
			first = r
		// INVARIANT(one-domain): A commit touches resources of one domain only.
		case orDefault(r.Settings.GetDomain()) != orDefault(first.Settings.GetDomain()):
			return inMutation(i, commands.Validation.Errorf("%s %q and %s %q are in different domains; commit to each apart",
				first.kind, first.name, r.kind, r.name))
		}
	}
	return nil
}

func inMutation(i int, err error) error {
	if problem := commands.AsProblem(err); problem != nil {
		problem.Mutation = new(uint32(i))
	}
	return err
}

// checkRevision refuses a write whose expectation the current revision does not meet.
func checkRevision(expected *uint64, current uint64, of string) error {
	// INVARIANT(stale-revision-rejects): A write that expects another revision changes nothing.
	if expected == nil || *expected == current {
		return nil
	}
	problem := commands.RevisionConflict.Errorf("the %s is at %d, not at %d; read it again", of, current, *expected)
	problem.CurrentRevision = &current
	return problem
}

// Grows reports whether a write adds data, and so is refused while the disk is nearly full.
func Grows(request commands.Request) bool {
	m, isCommit := request.(*commands.CommitRequest)
	return isCommit && slices.ContainsFunc(m.Mutations, func(m *commands.Mutation) bool {
		return m.Append != nil || m.Publish != nil || m.PutDocument != nil || m.Enqueue != nil || m.StoreSnapshot != nil || m.Inbox != nil
	})
}
