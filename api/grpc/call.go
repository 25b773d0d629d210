package grpc

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/api/internal/membudget"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// callBytes is about what an open call costs in stack and state.
const callBytes = 8 << 10

// call is one rpc. It counts its messages in its connection's account, and is aborted if one stalls.
type call struct {
	grpc.ServerStream
	service *api.Service
	conn    *meter
	caller  api.Caller
	// mayIdle is true if the client streams, and so need not send anything.
	mayIdle bool
	stall   *time.Timer

	mu   sync.Mutex
	held int // In the account until the call ends.
	over bool
}

func begin(service *api.Service, stream grpc.ServerStream, mayIdle bool) (*call, error) {
	ctx := stream.Context()
	from, _ := peer.FromContext(ctx)
	c := &call{ServerStream: stream, service: service, conn: from.AuthInfo.(meteredInfo).meter, mayIdle: mayIdle}
	c.stall = time.AfterFunc(service.Limits().Stall, ctx.Value(abortKey{}).(context.CancelFunc))
	if mayIdle {
		c.stall.Stop()
	}
	c.conn.opened()
	if !c.conn.account.Fits(callBytes) {
		return c, api.Busy()
	}
	c.hold(callBytes)
	return c, nil
}

func (c *call) end() {
	c.stall.Stop()
	c.mu.Lock()
	c.conn.account.Release(c.held)
	c.over = true
	c.mu.Unlock()
	c.conn.ended()
}

// hold changes what the call holds, and returns the sum.
func (c *call) hold(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.over {
		c.conn.account.Add(n)
		c.held += n
	}
	return c.held
}

func (c *call) authorization() string {
	if values := metadata.ValueFromIncomingContext(c.Context(), "authorization"); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (c *call) authenticate() (err error) {
	c.caller, err = c.service.Authenticate(c.Context(), c.authorization(), c.conn.account)
	return err
}

// receive returns the next message, which the call then holds.
func (c *call) receive() ([]byte, error) {
	var message []byte
	err := c.ServerStream.RecvMsg(&message)
	if !c.mayIdle {
		c.stall.Stop()
	}
	if err != nil {
		return nil, err
	}
	c.hold(len(message))
	c.conn.received(len(message))
	return message, nil
}

// send queues the parts of a message, which stay in the account until gRPC has written or dropped
// them. That can be long after the call has ended.
func (c *call) send(parts ...[]byte) error {
	message := make(mem.BufferSlice, len(parts))
	for i, part := range parts {
		if !mem.IsBelowBufferPoolingThreshold(cap(part)) {
			c.conn.account.Add(cap(part))
		}
		message[i] = mem.NewBuffer(&part, accountedPool{c.conn.account})
	}
	c.stall.Reset(c.service.Limits().Stall)
	defer c.stall.Stop()
	return c.ServerStream.SendMsg(message)
}

// RecvMsg serves the generated code of health and reflection, whose requests are all small.
func (c *call) RecvMsg(m any) error {
	message, err := c.receive()
	if err != nil {
		return err
	}
	defer c.hold(-len(message))
	if len(message) > commands.MaxTextBytes {
		return commands.BudgetExceeded.Errorf("the request is larger than %d bytes", commands.MaxTextBytes)
	}
	return wire.Codec{}.Unmarshal(message, m)
}

func (c *call) SendMsg(m any) error {
	message, err := wire.Codec{}.Marshal(m)
	if err != nil {
		return err
	}
	return c.send(message)
}

// serve serves one operation of the catalog.
func (c *call) serve(op *commands.Operation) error {
	body, err := c.receive()
	if err != nil {
		return err
	}
	request := api.Call{Op: op, Caller: c.caller, Body: body}
	if op.Kind == commands.KindStream {
		return c.service.Stream(c.Context(), request, func(item api.Item) error { return c.sendItem(op, item) })
	}
	return c.service.Serve(c.Context(), request, func(reply []byte) error { return c.send(reply) })
}

// sendItem makes a body the one field of a FollowMessage or a TailMessage.
func (c *call) sendItem(op *commands.Operation, item api.Item) error {
	switch item.Kind {
	case api.Opened:
		return c.SendHeader(nil)
	case api.Idle:
		return nil // The transport has its own pings.
	}
	field := op.Method.Output().Fields().ByTextName(string(item.Kind)).Number()
	return c.send(protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.BytesType), uint64(len(item.Body))), item.Body)
}

// accountedPool reuses no buffer. gRPC's Put says that it is done with one, which then leaves the account.
type accountedPool struct{ account *membudget.Account }

func (accountedPool) Get(n int) *[]byte    { return new(make([]byte, n)) }
func (r accountedPool) Put(buffer *[]byte) { r.account.Release(cap(*buffer)) }

// codec passes messages through undecoded: a *[]byte in, and a mem.BufferSlice out.
type codec struct{}

func (codec) Name() string { return wire.Codec{}.Name() }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return v.(mem.BufferSlice), nil }

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	*v.(*[]byte) = data.Materialize()
	return nil
}
