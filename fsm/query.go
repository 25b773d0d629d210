package fsm

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/receipts"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/internal/schema"
	"github.com/keyload/keyload/internal/wire"
)

// Bug is a panic in a read. It says nothing about the data.
type Bug struct {
	Cause string
	Stack []byte
}

func (b *Bug) Error() string { return "internal error: " + b.Cause }

// inspect runs look on the latest state. An error is a refusal, a *Bug, or that of the context or the store.
func (m *Machine) inspect(ctx context.Context, now time.Time, look func(*kernel.View) error) (err error) {
	defer func() {
		// A bug in one handler must not take down a program that embeds the server.
		if cause := recover(); cause != nil {
			err = &Bug{fmt.Sprint(cause), debug.Stack()}
		}
	}()
	reader, err := m.store.View()
	if err != nil {
		return err
	}
	defer reader.Close()
	// INVARIANT(reads-are-as-late-as-their-state): No read takes a receipt that has gone for one that never was.
	if applied := time.Unix(0, reader.Applied().Time); now.Before(applied) {
		now = applied
	}
	v := new(kernel.View)
	v.Begin(ctx, &m.callers, reader, reader.Applied().Version, now)
	defer v.End()
	v.Fail(ctx.Err())
	err = look(v)
	// INVARIANT(no-partial-page): A read that met damage or was cancelled gives nothing but that.
	if v.Err != nil {
		return v.Err
	}
	return err
}

// query runs look for a caller who may make the call.
func query[R any](ctx context.Context, m *Machine, call Call, now time.Time, look func(*kernel.View) (R, error)) (R, error) {
	var result, none R
	err := m.inspect(ctx, now, func(v *kernel.View) (err error) {
		if err := v.Enter(call); err != nil {
			return err
		}
		if call.Op.Kind != commands.KindWrite {
			if err := v.CheckIncarnation(); err != nil {
				return err
			}
		}
		result, err = look(v)
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

// answer is query for a reply, which borrows from the view and so is encoded within it. No reply
// gives no bytes.
func (m *Machine) answer(ctx context.Context, call Call, now time.Time, compose func(*kernel.View) (commands.Message, error)) ([]byte, error) {
	return query(ctx, m, call, now, func(v *kernel.View) ([]byte, error) {
		reply, err := compose(v)
		if reply == nil || err != nil || v.Err != nil {
			return nil, err
		}
		encoded := call.Encoding.Append(call.Spare[:0], reply)
		if call.Encoding == wire.JSON && !v.Follows(rule.ExactDurations) {
			encoded = withFloatDurations(encoded)
		}
		return encoded, nil
	})
}

// Admit refuses a call that its caller may not make at all, or if it lacks the permissions on the cluster.
func (m *Machine) Admit(call Call, onCluster Permission) error {
	_, err := query(context.Background(), m, call, time.Time{}, func(v *kernel.View) (bool, error) { return true, v.RequireOnCluster(onCluster) })
	return err
}

// Read answers a read from this node's state, in the call's encoding.
func (m *Machine) Read(ctx context.Context, call Call, now time.Time) ([]byte, error) {
	return m.answer(ctx, call, now, func(v *kernel.View) (commands.Message, error) {
		if err := receipts.CheckUndecided(v); err != nil {
			return nil, err
		}
		return operations[call.Op.Number].Read(v, call.Request)
	})
}

// PeekReady reports whether proposing a receive now would have an outcome or an effect, or whether
// an awaited read has its final answer, and otherwise what to wait for.
func (m *Machine) PeekReady(ctx context.Context, call Call, now time.Time) (ready bool, wait Wait, err error) {
	ready, err = query(ctx, m, call, now, func(v *kernel.View) (ready bool, err error) {
		if call.Op.Kind == commands.KindWrite {
			ready, err = receipts.HasOutcome(v)
		}
		if ready || err != nil {
			return ready, err
		}
		if err = v.CheckIncarnation(); err == nil {
			ready, wait, err = operations[call.Op.Number].PeekReady(v, call.Request)
		}
		if problem := commands.AsProblem(err); problem != nil && schema.Storable(commands.Code(problem.Code)) {
			return true, nil
		}
		return ready, err
	})
	return ready, wait.OrAccessChange(), err
}

// Empty is the reply to a receive or an offer that PeekReady found nothing for, and gave this wait.
func (m *Machine) Empty(call Call, wait Wait, now time.Time) ([]byte, error) {
	return m.answer(context.Background(), call, now, func(v *kernel.View) (commands.Message, error) {
		reply := receipts.EmptyReply(v)
		switch r := reply.(type) {
		case *commands.Deliveries:
			r.Limited = wait.Limited
		case *commands.EventDeliveries:
			r.Limited = wait.Limited
		}
		return reply, operations[call.Op.Number].LoadBodies(v, call.Request, reply)
	})
}

// LoadBodies encodes the reply of a receive, a claim or an offer, with the bodies that its caller may see
// now. The command must have been applied on this node. The message is of no use afterwards.
func (m *Machine) LoadBodies(ctx context.Context, call Call, reply commands.Message, now time.Time) ([]byte, error) {
	return m.answer(ctx, call, now, func(v *kernel.View) (commands.Message, error) {
		return reply, operations[call.Op.Number].LoadBodies(v, call.Request, reply)
	})
}

// Stream is an open events/follow or event-feeds/tail. It holds nothing but how far it has come.
type Stream struct {
	machine *Machine
	call    Call
	source  kernel.ItemSource
}

// Open starts a stream. Its first Next says whether it is refused.
func (m *Machine) Open(call Call) *Stream {
	return &Stream{machine: m, call: call, source: operations[call.Op.Number].Open(call.Request)}
}

// Next returns an encoded page or offer, or else what to wait for. Access is checked anew each time.
func (s *Stream) Next(ctx context.Context, now time.Time) (item []byte, wait Wait, err error) {
	item, err = s.machine.answer(ctx, s.call, now, func(v *kernel.View) (item commands.Message, err error) {
		item, wait, err = s.source.Next(v)
		return item, err
	})
	return item, wait.OrAccessChange(), err
}

// NoteSent records in the stream's end that the last item was sent.
func (s *Stream) NoteSent(end *commands.End) {
	end.Delivered++
	s.source.NoteSent(end)
}
