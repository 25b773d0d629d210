package fsm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/wire"
)

// view is one consistent state, as one request sees it.
//
// Its first failure (damage, or the end of the context) sticks. The read that failed finds nothing,
// scans stop, and whatever the handler then returns is thrown away. So handlers check no errors
// from the store, and an error that they return is a refusal.
type view struct {
	machine *Machine
	store   store.Reader
	ctx     context.Context
	err     error

	now      int64 // nanoseconds
	cluster  *statepb.Cluster
	position uint64
	loaded   loaded
	scratch  *scratch

	request
}

// request is what a view knows of the call that it serves.
type request struct {
	op               *commands.Operation
	meta             *commands.Meta
	tenant, database string
	caller           *caller
	encoding         wire.Encoding
	needs            []*statepb.Need
	work, workBytes  int
	pinsMet          int
	lastToken        tokenTarget
}

// begin starts a view, whose scratch the caller releases.
func (v *view) begin(ctx context.Context, m *Machine, reader store.Reader, now time.Time) {
	*v = view{machine: m, store: reader, ctx: ctx, now: now.UnixNano(), cluster: new(statepb.Cluster), scratch: scratches.Get().(*scratch)}
	var position statepb.Counter
	v.load(clusterKey, v.cluster)
	v.load(positionKey, &position)
	v.position = position.Value
}

// fail records a failure; nil is none.
func (v *view) fail(err error) {
	if v.err == nil {
		v.err = err
	}
}

func (v *view) damaged(format string, args ...any) {
	v.fail(fmt.Errorf("%w: %s", store.ErrCorrupt, fmt.Sprintf(format, args...)))
}

// refusal returns a handler's error as a problem. Any other error is a failure.
func (v *view) refusal(err error) *commands.Problem {
	problem := commands.AsProblem(err)
	if problem == nil {
		v.fail(err)
	}
	return problem
}

// get returns bytes that are valid only while the view is, or nil.
func (v *view) get(k key) []byte {
	value, err := v.store.Get(k)
	v.fail(err)
	return value
}

// load reports whether the key exists, and fills into with a copy of its value.
func (v *view) load(k key, into commands.Message) bool {
	value := v.get(k)
	return value != nil && v.decodeCopy(value, into)
}

func (v *view) decodeCopy(value []byte, into commands.Message) bool {
	return v.decoded(wire.DecodeCopy(value, into))
}

// decode fills into with strings and bytes that point into value.
func (v *view) decode(value []byte, into commands.Message) bool {
	return v.decoded(into.UnmarshalVTUnsafe(value))
}

func (v *view) decoded(err error) bool {
	if err != nil {
		v.damaged("a stored value or command cannot be decoded: %v", err)
	}
	return err == nil
}

// scan visits the keys that start with prefix, giving each without it.
func (v *view) scan(prefix key, visit func(rest, value []byte) bool) {
	v.fail(v.store.Scan(prefix, prefix.end(), func(k, value []byte) bool {
		return visit(k[len(prefix):], value) && v.err == nil
	}))
}

// spend counts one event, row or key of this size against the request's budget. It reports whether
// that was still within it.
func (v *view) spend(size int) bool {
	if v.work%64 == 0 {
		v.fail(v.ctx.Err())
	}
	v.work++
	return v.spendBytes(size) && v.work <= commands.MaxWork && v.err == nil
}

// spendBytes is spend for a stored value that a mutation meets: their number has its own limit.
func (v *view) spendBytes(size int) bool {
	v.workBytes += size
	return v.workBytes <= commands.MaxWorkBytes
}

func overBudget(advice string) error {
	return commands.BudgetExceeded.Errorf("one request may work on at most %d events or rows, and %d MiB; %s",
		commands.MaxWork, commands.MaxWorkBytes>>20, advice)
}

// explain turns the failure of a read into a problem.
func explain(err error) error {
	switch {
	case err == nil, commands.AsProblem(err) != nil, errors.As(err, new(*Bug)):
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return commands.BudgetExceeded.Errorf("the deadline passed during the read; allow more time, or ask for less")
	case errors.Is(err, context.Canceled), errors.Is(err, store.ErrClosed):
		return commands.Unavailable.Errorf("the read was cancelled, or the node is stopping; send it again")
	}
	return Damaged(err)
}

// Damaged is the answer to a request that met damage in this node's data.
func Damaged(cause error) *commands.Problem {
	return commands.Corruption.Errorf("%v; use another node. Mend this one from its peers if they are healthy, and otherwise restore a backup", cause)
}

func (v *view) incarnation() string {
	if lives := v.cluster.Incarnations; len(lives) > 0 {
		return lives[len(lives)-1]
	}
	return ""
}

func (v *view) cut() *commands.Cut {
	return &commands.Cut{Incarnation: v.incarnation(), Position: v.position}
}

func timestamp(nanoseconds int64) *timestamppb.Timestamp {
	return &timestamppb.Timestamp{Seconds: nanoseconds / 1e9, Nanos: int32(nanoseconds % 1e9)}
}
