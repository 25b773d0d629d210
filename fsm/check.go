package fsm

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// checks serves the conditions of all subjects.
var checks = kernel.Subject{
	Operations: []kernel.Operation{kernel.OnRead(commands.OpVerifyChecks, verifyChecks)},
	Mutations: []kernel.Mutation{kernel.OnMutation((*commands.Mutation).GetCheck,
		func(tx *kernel.Txn, m *commands.Check) (*kernel.Resource, error) {
			return conditionFor(m).Target(&tx.View, m)
		},
		func(tx *kernel.Txn, target *kernel.Resource, m *commands.Check) (*commands.Result, error) {
			return tx.NewResult(), conditionFor(m).Test(&tx.View, target, m)
		})},
}

func conditionFor(m *commands.Check) *kernel.Condition {
	return &conditions[slices.IndexFunc(conditions, func(c kernel.Condition) bool { return c.Matches(m) })]
}

func verifyChecks(v *kernel.View, m *commands.VerifyChecksRequest) (*commands.VerifiedChecks, error) {
	for i, check := range m.Checks {
		condition := conditionFor(check)
		target, err := condition.Target(v, check)
		if err == nil {
			err = condition.Test(v, target, check)
		}
		if err != nil {
			return nil, inMutation(i, err)
		}
	}
	return &commands.VerifiedChecks{Cut: v.Cut()}, nil
}
