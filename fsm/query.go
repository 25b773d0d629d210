package fsm

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/schema"
	"github.com/keyload/keyload/internal/wire"
)

// Call is a request that has passed its operation's Check, with who sent it and how.
type Call struct {
	Op       *commands.Operation
	Request  commands.Request
	KeyID    string
	Encoding wire.Encoding
	// Spare is memory that the reply may use.
	Spare []byte
}

// Bug is a panic in a read. It says nothing about the data.
type Bug struct {
	Cause string
	Stack []byte
}

func (b *Bug) Error() string { return "internal error: " + b.Cause }

// inspect runs look on the latest state. Any error is a *commands.Problem or a *Bug.
func (m *Machine) inspect(ctx context.Context, now time.Time, look func(*view) error) (err error) {
	defer func() {
		// A bug in one handler must not take down a program that embeds the server.
		if cause := recover(); cause != nil {
			err = &Bug{fmt.Sprint(cause), debug.Stack()}
		}
		err = explain(err)
	}()
	reader, err := m.store.View()
	if err != nil {
		return err
	}
	defer reader.Close()
	v := new(view)
	v.begin(ctx, m, reader, now)
	defer v.scratch.release()
	v.fail(ctx.Err())
	err = look(v)
	// INVARIANT(no-partial-page): A read that met damage or was cancelled gives nothing but that.
	if v.err != nil {
		return v.err
	}
	return err
}

// query runs look for a caller who may make the call.
func query[R any](ctx context.Context, m *Machine, call Call, now time.Time, look func(*view) (R, error)) (R, error) {
	var result, none R
	err := m.inspect(ctx, now, func(v *view) (err error) {
		if err := v.enter(call); err != nil {
			return err
		}
		if call.Op.Kind != commands.KindWrite {
			if err := v.checkIncarnation(); err != nil {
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
func (m *Machine) answer(ctx context.Context, call Call, now time.Time, compose func(*view) (commands.Message, error)) ([]byte, error) {
	return query(ctx, m, call, now, func(v *view) ([]byte, error) {
		reply, err := compose(v)
		if reply == nil || err != nil || v.err != nil {
			return nil, err
		}
		return call.Encoding.EncodeIn(call.Spare, reply)
	})
}

// Admit refuses a call that its caller may not make at all.
func (m *Machine) Admit(call Call) error {
	_, err := query(context.Background(), m, call, time.Time{}, func(*view) (bool, error) { return true, nil })
	return err
}

// Read answers a read from this node's state, in the call's encoding.
func (m *Machine) Read(ctx context.Context, call Call, now time.Time) ([]byte, error) {
	return m.answer(ctx, call, now, func(v *view) (commands.Message, error) {
		return handlers[call.Op.Number].read(v, call.Request)
	})
}

// Look reports whether proposing a receive now would have an outcome or an effect, and otherwise
// what to wait for.
func (m *Machine) Look(ctx context.Context, call Call, now time.Time) (ready bool, wait Wait, err error) {
	ready, err = query(ctx, m, call, now, func(v *view) (ready bool, err error) {
		if v.receipt(v.commandDigest()) != nil {
			return true, nil
		}
		if err = v.checkIncarnation(); err == nil {
			ready, wait, err = v.look(call.Request)
		}
		if problem := commands.AsProblem(err); problem != nil && schema.Storable(commands.Code(problem.Code)) {
			return true, nil
		}
		return ready, err
	})
	return ready, wait.orAccessChange(), err
}

// Empty is the reply to a receive that Look found nothing for.
func (m *Machine) Empty(call Call, now time.Time) ([]byte, error) {
	return m.answer(context.Background(), call, now, func(v *view) (commands.Message, error) {
		reply := call.Op.NewReply()
		v.decode(v.appendReply(nil, v.blankReceipt(new(statepb.Receipt))), reply)
		return reply, nil
	})
}

// Fill encodes the reply of a receive, a claim or an offer, with the bodies that its caller may see
// now. The command must have been applied on this node. The message is of no use afterwards.
func (m *Machine) Fill(ctx context.Context, call Call, reply commands.Message, now time.Time) ([]byte, error) {
	return m.answer(ctx, call, now, func(v *view) (commands.Message, error) { return reply, v.fill(call.Request, reply) })
}

// Stream is an open events/follow or event-feeds/tail. It holds nothing but its place.
type Stream struct {
	machine *Machine
	call    Call
	source  itemSource
}

// itemSource gives the next item of a stream, or else what to wait for.
type itemSource interface {
	next(v *view) (commands.Message, Wait, error)
}

// Open starts a stream. Its first Next says whether it is refused.
func (m *Machine) Open(call Call) *Stream {
	return &Stream{machine: m, call: call, source: handlers[call.Op.Number].open(call.Request)}
}

// Next returns an encoded page or offer, or else what to wait for. Access is checked anew each time.
func (s *Stream) Next(ctx context.Context, now time.Time) (item []byte, wait Wait, err error) {
	item, err = s.machine.answer(ctx, s.call, now, func(v *view) (item commands.Message, err error) {
		item, wait, err = s.source.next(v)
		return item, err
	})
	return item, wait.orAccessChange(), err
}
