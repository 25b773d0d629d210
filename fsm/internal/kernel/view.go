package kernel

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/wire"
)

// View is one consistent state, as one request sees it.
//
// Its first failure (damage, or the end of the context) sticks. The read that failed finds nothing,
// scans stop, and whatever the handler then returns is thrown away. So handlers check no errors
// from the store, and an error that they return is a refusal.
type View struct {
	callers *CallerCache
	Store   store.Reader
	ctx     context.Context
	Err     error

	Version  uint32
	Now      int64 // nanoseconds
	Cluster  *statepb.Cluster
	Position uint64
	loaded   loaded
	scratch  *scratch

	request
}

// request is what a view knows of the call that it serves.
type request struct {
	Op               *commands.Operation
	Meta             *commands.Meta
	Tenant, Database string
	Caller           *Caller
	Encoding         wire.Encoding
	Needs            []*statepb.Need
	Work, workBytes  int
	visits           int
}

// Begin starts a view, which the caller ends.
func (v *View) Begin(ctx context.Context, callers *CallerCache, reader store.Reader, version uint32, now time.Time) {
	*v = View{callers: callers, Version: max(version, 1), Store: reader, ctx: ctx, Now: now.UnixNano(), Cluster: new(statepb.Cluster), scratch: scratches.Get().(*scratch)}
	var position statepb.Counter
	v.Load(ClusterKey, v.Cluster)
	v.Load(PositionKey, &position)
	v.Position = position.Value
}

// End takes back all that the view has lent.
func (v *View) End() {
	v.scratch.reclaim(requestLifetime)
	v.scratch.reclaim(viewLifetime)
	scratches.Put(v.scratch)
}

// Follows reports whether a rule is in force: for a command at its entry, and for a read at the last.
func (v *View) Follows(r rule.Rule) bool { return v.Version >= uint32(r) }

// Fail records a failure; nil is none.
func (v *View) Fail(err error) {
	if v.Err == nil {
		v.Err = err
	}
}

// Damaged fails the view, because the store holds what no command can have written.
func (v *View) Damaged(format string, args ...any) {
	v.Fail(fmt.Errorf("%w: %s", store.ErrCorrupt, fmt.Sprintf(format, args...)))
}

// Refusal returns a handler's error as a problem. Any other error is a failure.
func (v *View) Refusal(err error) *commands.Problem {
	problem := commands.AsProblem(err)
	if problem == nil {
		v.Fail(err)
	}
	return problem
}

// Get returns bytes that are valid only while the view is, or nil.
func (v *View) Get(k Key) []byte {
	value, err := v.Store.Get(k)
	v.Fail(err)
	return value
}

// Load reports whether the key exists, and fills into with a copy of its value.
func (v *View) Load(k Key, into commands.Message) bool {
	value := v.Get(k)
	return value != nil && v.DecodeCopy(value, into)
}

// DecodeCopy is Decode for a message that must outlive the value.
func (v *View) DecodeCopy(value []byte, into commands.Message) bool {
	return v.Decoded(wire.DecodeCopy(value, into))
}

// Decode fills into with strings and bytes that point into value.
func (v *View) Decode(value []byte, into commands.Message) bool {
	return v.Decoded(into.UnmarshalVTUnsafe(value))
}

// Decoded takes a decoder's error for damage, and reports whether there was none.
func (v *View) Decoded(err error) bool {
	if err != nil {
		v.Damaged("a stored value or command cannot be decoded: %v", err)
	}
	return err == nil
}

// Scan visits the keys that start with prefix, giving each without it.
func (v *View) Scan(prefix Key, visit func(rest, value []byte) bool) { v.ScanFrom(prefix, nil, visit) }

// ScanFrom is Scan that starts at the key of which from is the rest.
func (v *View) ScanFrom(prefix, from Key, visit func(rest, value []byte) bool) {
	v.ScanSpan(Span{Prefix: prefix, From: from}, visit)
}

// Spend counts one event, row or key of this size against the request's budget. It reports whether
// that was still within it.
func (v *View) Spend(size int) bool {
	if v.Work%64 == 0 {
		v.Fail(v.ctx.Err())
	}
	v.Work++
	return v.SpendBytes(size) && v.Work <= commands.MaxWork && v.Err == nil
}

// RenewBudget is for a look at the whole cluster, between its parts. It notices the end of the context.
func (v *View) RenewBudget() {
	v.Work, v.workBytes = 0, 0
	v.Fail(v.ctx.Err())
}

// SpendBytes is spend for a stored value that a mutation meets: their number has its own limit.
func (v *View) SpendBytes(size int) bool {
	v.workBytes += size
	return v.workBytes <= commands.MaxWorkBytes
}

// Visit counts steps that are far cheaper than a row, and whose number has its own limit.
func (v *View) Visit(steps int) { v.visits += steps }

// VisitBytes is Visit for the size of a stored value.
func (v *View) VisitBytes(size int) { v.visits += size * visitsPerRow / bytesPerRow }

// OverBudget is the refusal of a request that needs more work than one may do.
func OverBudget(advice string) error {
	return commands.BudgetExceeded.Errorf("one request may work on at most %d events or rows, and %d MiB; %s",
		commands.MaxWork, commands.MaxWorkBytes>>20, advice)
}

// Incarnation is empty until the cluster is founded.
func (v *View) Incarnation() string {
	if lives := v.Cluster.Incarnations; len(lives) > 0 {
		return lives[len(lives)-1]
	}
	return ""
}

// Cut says which state a read saw.
func (v *View) Cut() *commands.Cut {
	return &commands.Cut{Incarnation: v.Incarnation(), Position: v.Position}
}

// Timestamp converts nanoseconds since 1970.
func Timestamp(nanoseconds int64) *timestamppb.Timestamp {
	return &timestamppb.Timestamp{Seconds: nanoseconds / 1e9, Nanos: int32(nanoseconds % 1e9)}
}

// MissedExpectation marks a refusal that only says that the caller's reading is out of date. Under an
// intent that is a lost race, whatever was expected.
func (v *View) MissedExpectation(problem *commands.Problem) error {
	if v.Meta.GetIntent() != "" && v.Op.Kind == commands.KindWrite {
		problem.Code, problem.Status = string(commands.RevisionConflict), uint32(commands.RevisionConflict.Status())
	}
	return problem
}

// CheckRevision refuses a write whose expectation the current revision does not meet.
func CheckRevision(expected *uint64, current uint64, of string) error {
	// INVARIANT(stale-revision-rejects): A write that expects another revision changes nothing.
	if expected == nil || *expected == current {
		return nil
	}
	problem := commands.RevisionConflict.Errorf("the %s is at %d, not at %d; read it again", of, current, *expected)
	problem.CurrentRevision = &current
	return problem
}
