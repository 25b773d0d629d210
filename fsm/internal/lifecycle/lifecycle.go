// Package lifecycle founds, restores and resumes a cluster.
package lifecycle

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/access"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// FoundChore is the number of the command that founds a cluster.
const FoundChore = 1000

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{kernel.OnWrite(commands.OpResumeCluster, resumeCluster)},
	Chores:     []kernel.Chore{kernel.OnChore(FoundChore, found, nil)},
}

func found(tx *kernel.Txn, m *statepb.Founding) {
	if tx.Incarnation() == "" {
		beginIncarnation(tx, m)
	}
}

// Restore starts a paused incarnation on the state of a backup.
func Restore(tx *kernel.Txn, m *statepb.Founding) {
	access.RevokeAdminKeys(tx)
	tx.Cluster.Paused = true
	if tx.Follows(rule.RestoresKeepTheirPosition) {
		tx.Cluster.RestoredAt = append(tx.Cluster.RestoredAt, tx.Position)
	}
	beginIncarnation(tx, m)
}

func beginIncarnation(tx *kernel.Txn, m *statepb.Founding) {
	tx.Cluster.Incarnations = append(tx.Cluster.Incarnations, m.Incarnation)
	// INVARIANT(restore-voids-tokens): Each incarnation has its own secret, so no cursor or token outlives one.
	tx.Cluster.Secret = m.Secret
	access.CreateAdmin(tx, m.AdminKeyHash)
}

func resumeCluster(tx *kernel.Txn, _ *commands.PlainRequest) (*commands.Done, error) {
	tx.Cluster.Paused = false
	tx.SaveCluster()
	tx.DeleteUnder(kernel.Key{suspendedTable}, commands.MaxWork)
	return &commands.Done{}, nil
}
