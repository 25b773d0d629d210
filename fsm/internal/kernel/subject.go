// Package kernel is what every subject of the state machine is built on: a consistent view of the
// store, a command's transaction, the caller and its grants, resources, pages and seals.
package kernel

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/fault"
)

// A Subject is all that one feature adds to the state machine.
type Subject struct {
	Operations []Operation
	Mutations  []Mutation
	Conditions []Condition
	Chores     []Chore
	Cleanup    Cleanup
	// Restored, unless nil, adapts the subject's state to a new incarnation of the cluster.
	Restored func(*Txn)
	// Raised, unless nil, begins the entry that raises the cluster's version from an earlier one.
	Raised func(tx *Txn, from uint32)
}

// Operation serves one operation of the catalog.
type Operation struct {
	Number uint32
	Read   func(*View, commands.Request) (commands.Message, error)
	Open   func(commands.Request) ItemSource
	Write  WriteHandler
	// Resolve, unless nil, works out on the receiving node what replicas might not work out alike, such
	// as a time zone's rules. The write finds it in Txn.Resolved.
	Resolve func(commands.Request) (commands.Message, error)
	// Grows says that the write adds data, and so is refused while the disk is nearly full.
	Grows bool
	// For a write that hands out work: see OnDispatch. An awaited read has PeekReady too.
	PeekReady  func(*View, commands.Request) (bool, Wait, error)
	LoadBodies func(*View, commands.Request, commands.Message) error
}

// WriteHandler decides a command, and returns its reply without the stamp.
type WriteHandler func(*Txn, commands.Request) (commands.Message, error)

// ItemSource gives the next item of a stream, or else what to wait for.
type ItemSource interface {
	Next(v *View) (commands.Message, Wait, error)
	// NoteSent records in the stream's end that the last item was sent.
	NoteSent(*commands.End)
}

// OnRead serves a read.
func OnRead[Q commands.Request, R commands.Message](op commands.Op[Q, R], read func(*View, Q) (R, error)) Operation {
	return Operation{Number: op.Number, Read: func(v *View, q commands.Request) (commands.Message, error) { return read(v, q.(Q)) }}
}

// OnAwaitedRead serves a read whose caller can wait for a better answer. It gives no topics with one that is final.
func OnAwaitedRead[Q commands.Request, R commands.Message](op commands.Op[Q, R], read func(*View, Q) (R, Wait, error)) Operation {
	o := OnRead(op, func(v *View, q Q) (R, error) {
		reply, _, err := read(v, q)
		return reply, err
	})
	o.PeekReady = func(v *View, q commands.Request) (bool, Wait, error) {
		_, wait, err := read(v, q.(Q))
		return len(wait.Topics) == 0, wait, err
	}
	return o
}

// OnOpen serves a stream.
func OnOpen[Q commands.Request, R commands.Message](op commands.Op[Q, R], open func(Q) ItemSource) Operation {
	return Operation{Number: op.Number, Open: func(q commands.Request) ItemSource { return open(q.(Q)) }}
}

// OnWrite serves a write.
func OnWrite[Q commands.Request, R commands.Message](op commands.Op[Q, R], write func(*Txn, Q) (R, error)) Operation {
	return Operation{Number: op.Number, Write: func(tx *Txn, q commands.Request) (commands.Message, error) {
		fault.Poison(tx.Meta.CommandId)
		return write(tx, q.(Q))
	}}
}

// OnDispatch serves a write that hands out work. Its receipt holds no bodies: loadBodies adds them to
// each reply. peekReady says whether proposing it now could find anything, and if nil, it always could.
func OnDispatch[Q commands.Request, R commands.Message](op commands.Op[Q, R], claim func(*Txn, Q) (R, error),
	peekReady func(*View, Q) (bool, Wait, error), loadBodies func(*View, Q, R) error) Operation {
	o := OnWrite(op, claim)
	o.LoadBodies = func(v *View, q commands.Request, reply commands.Message) error {
		return loadBodies(v, q.(Q), reply.(R))
	}
	o.PeekReady = func(v *View, q commands.Request) (bool, Wait, error) {
		if peekReady == nil {
			return true, Wait{}, nil
		}
		return peekReady(v, q.(Q))
	}
	return o
}

// Mutation serves one field of commands.Mutation.
type Mutation struct {
	Matches func(*commands.Mutation) bool
	// Target opens the resource that it acts on, if any, with the permission that it needs.
	Target func(*Txn, *commands.Mutation) (*Resource, error)
	Apply  func(*Txn, *Resource, *commands.Mutation) (*commands.Result, error)
	// Grows says that it adds data, and so is refused while the disk is nearly full.
	Grows bool
	// Sweeps says that it may work on many events or rows, however small it is.
	Sweeps bool
}

// OnMutation serves the mutations that have a field.
func OnMutation[M any](field func(*commands.Mutation) *M, target func(*Txn, *M) (*Resource, error),
	apply func(*Txn, *Resource, *M) (*commands.Result, error)) Mutation {
	return Mutation{
		Matches: func(m *commands.Mutation) bool { return field(m) != nil },
		Target:  func(tx *Txn, m *commands.Mutation) (*Resource, error) { return target(tx, field(m)) },
		Apply: func(tx *Txn, r *Resource, m *commands.Mutation) (*commands.Result, error) {
			return apply(tx, r, field(m))
		},
	}
}

// Growing sets Grows.
func (m Mutation) Growing() Mutation {
	m.Grows = true
	return m
}

// Sweeping sets Sweeps.
func (m Mutation) Sweeping() Mutation {
	m.Sweeps = true
	return m
}

// Needs is the target of a mutation that names its resource.
func Needs[M any](wanted Permission, k Kind, name func(*M) string) func(*Txn, *M) (*Resource, error) {
	return func(tx *Txn, m *M) (*Resource, error) { return tx.Open(k, name(m), wanted) }
}

// Condition serves one kind of commands.Check, in a commit or in a read.
type Condition struct {
	Matches func(*commands.Check) bool
	// Target opens the resource that it reads.
	Target func(*View, *commands.Check) (*Resource, error)
	// Test returns RevisionConflict if it does not hold.
	Test func(*View, *Resource, *commands.Check) error
}

// Chore is a command that the leader proposes on its own. It has no caller and no receipt, and doing
// one twice is harmless.
type Chore struct {
	// Number stands for it in the log, beside those of the operations.
	Number     uint32
	NewRequest func() commands.Message
	Run        func(*Txn, commands.Message)
	// NewPlanner makes what one node asks for the requests to propose now: few enough that they crowd
	// out no caller. It may remember what it found, but only as a hint.
	NewPlanner func() func(*View) []commands.Message
	// PlanTimed takes its place for a chore that must not be late. It also says when to ask again.
	PlanTimed func(v *View, lowDisk bool) ([]commands.Message, Wait)
}

type pointerTo[M any] interface {
	*M
	commands.Message
}

// OnChore declares a chore whose planner remembers nothing. Without due, it is proposed from outside.
func OnChore[M any, Q pointerTo[M]](number uint32, run func(*Txn, Q), due func(*View) []Q) Chore {
	if due == nil {
		due = func(*View) []Q { return nil }
	}
	return OnPlannedChore(number, run, func() func(*View) []Q { return due })
}

// OnTimedChore declares a chore that is proposed as soon as it falls due.
func OnTimedChore[M any, Q pointerTo[M]](number uint32, run func(*Txn, Q), plan func(v *View, lowDisk bool) ([]commands.Message, Wait)) Chore {
	chore := OnChore(number, run, nil)
	chore.PlanTimed = plan
	return chore
}

// OnPlannedChore declares a chore.
func OnPlannedChore[M any, Q pointerTo[M]](number uint32, run func(*Txn, Q), newPlanner func() func(*View) []Q) Chore {
	return Chore{
		Number:     number,
		NewRequest: func() commands.Message { return Q(new(M)) },
		Run:        func(tx *Txn, q commands.Message) { run(tx, q.(Q)) },
		NewPlanner: func() func(*View) []commands.Message {
			due := newPlanner()
			return func(v *View) (requests []commands.Message) {
				for _, q := range due(v) {
					requests = append(requests, q)
				}
				return requests
			}
		},
	}
}
