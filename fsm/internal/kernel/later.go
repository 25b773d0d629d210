package kernel

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/commands"
)

// Later is what a restore to an earlier point must know of the commands after that point. Their handlers
// say it, with Repeat and Undoable, while the restore replays them on a copy. In a cluster, neither does anything.
type Later struct {
	// After is the position that is restored.
	After   uint64
	Repeats []Repetition
	Undone  map[string]int
}

// A Repetition does to a restored state what a later command did. Step is called, each time in a new
// transaction, for as long as it gives Partly.
type Repetition struct {
	Kind string
	Step func(*Txn) Repeated
}

// Repeated is the outcome of one step of a repetition.
type Repeated uint8

// The outcomes.
const (
	Needless Repeated = iota // The restored state has none of it.
	Partly
	Wholly
)

// The kinds of command that a restore repeats, and those that it undoes, as it reports them.
const (
	Erasures      = "erasures"
	Revocations   = "revocations"
	GrantRemovals = "removals of grants"

	Deletes = "deletes"
	Cancels = "cancels"
	Purges  = "purges"
	// Deletions are counted apart, since one may have been how a customer was removed.
	Deletions = "deletions of resources, partitions or databases"
)

// IsLater reports whether the current command is being replayed for a restore to a point before it.
func (tx *Txn) IsLater() bool { return tx.Later != nil && tx.Position >= tx.Later.After }

// Repeat has a restore to an earlier point call step, as admin and in the current command's scope, unless
// the command is refused. step gets a copy of the request, in which it may note how far it has come, and must
// capture nothing else of the command.
func Repeat[M commands.Message](tx *Txn, kind string, request M, step func(*Txn, M) Repeated) {
	if !tx.IsLater() {
		return
	}
	// A clone would share its strings with the entry.
	kept := request.ProtoReflect().New().Interface().(M)
	encoded, _ := proto.Marshal(request) // It was decoded from just that.
	tx.DecodeCopy(encoded, kept)
	tenant, database, meta := strings.Clone(tx.Tenant), strings.Clone(tx.Database), &commands.Meta{Partition: strings.Clone(tx.Meta.GetPartition())}
	tx.onKeep = append(tx.onKeep, func() {
		tx.Later.Repeats = append(tx.Later.Repeats, Repetition{kind, func(tx *Txn) Repeated {
			tx.Op, tx.Meta, tx.Tenant, tx.Database = commands.OpCommit.Operation, meta, tenant, database
			tx.ActAs(commands.Admin)
			return step(tx, kept)
		}})
	})
}

// Undoable has a restore to an earlier point count the current command among those that it undoes, unless
// the command is refused.
func (tx *Txn) Undoable(kind string) {
	if tx.IsLater() {
		tx.onKeep = append(tx.onKeep, func() { tx.Later.Undone[kind]++ })
	}
}
