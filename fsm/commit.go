package fsm

import (
	"fmt"
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store"
)

// step is one mutation of a commit.
type step struct {
	*kernel.Mutation
	target *kernel.Resource
}

func commit(tx *kernel.Txn, m *commands.CommitRequest) (*commands.Receipt, error) {
	// Every grant is checked before any mutation runs.
	steps := make([]step, 0, 8)
	for i, mutation := range m.Mutations {
		s := step{Mutation: mutationFor(mutation)}
		if s.Mutation == nil {
			return nil, fmt.Errorf("%w: a commit holds a kind of mutation that this node does not know; upgrade it", store.ErrFormat)
		}
		var err error
		if s.target, err = s.Target(tx, mutation); err != nil {
			return nil, inMutation(i, err)
		}
		steps = append(steps, s)
	}
	if err := checkOneDomain(steps); err != nil {
		return nil, err
	}
	receipt := &commands.Receipt{Results: make([]*commands.Result, len(steps))}
	for i, s := range steps {
		if i > 0 {
			fault.Point("between-mutations")
		}
		var err error
		if receipt.Results[i], err = s.Apply(tx, s.target, m.Mutations[i]); err != nil {
			return nil, inMutation(i, err)
		}
	}
	return receipt, nil
}

func mutationFor(m *commands.Mutation) *kernel.Mutation {
	for i := range mutations {
		if mutations[i].Matches(m) {
			return &mutations[i]
		}
	}
	return nil
}

func checkOneDomain(steps []step) error {
	var first *kernel.Resource
	for i, s := range steps {
		switch r := s.target; {
		case r == nil:
		case first == nil:
			first = r
		default:
			if err := kernel.CheckSameDomain(first, r); err != nil {
				return inMutation(i, err)
			}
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

// Grows reports whether a write adds data, and so is refused while the disk is nearly full.
func Grows(call Call) bool {
	if m, isCommit := call.Request.(*commands.CommitRequest); isCommit {
		return slices.ContainsFunc(m.Mutations, func(m *commands.Mutation) bool { return mutationFor(m).Grows })
	}
	return operations[call.Op.Number].Grows
}
