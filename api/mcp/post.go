package mcp

import (
	"context"
	"io"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// copies is about how many times a reply is in memory as the SDK encodes it.
const copies = 4

// post is the HTTP request that carries a message.
type post struct {
	reply     http.ResponseWriter
	ctx       context.Context
	caller    api.Caller
	session   string
	envelope  []byte // The message without its arguments.
	arguments []byte
	held      int
	served    *api.Request // If it was a receive or a claim, and has a reply.
}

type postKey struct{}

func postOf(ctx context.Context) *post { return ctx.Value(postKey{}).(*post) }

func (p *post) call(op *commands.Operation, request []byte) api.Call {
	return api.Call{Op: op, Caller: p.caller, Encoding: wire.JSON, Body: request}
}

// hold counts a reply, or an item of a stream, in the connection's account.
func (p *post) hold(reply []byte) {
	// INVARIANT(mcp-results-are-bounded): What a call has gathered for its result counts against the memory budget.
	n := copies * len(reply)
	p.caller.Account.Add(n)
	p.held += n
}

func (p *post) release() {
	p.caller.Account.Release(p.held)
	p.held = 0
}

// finish ends a post once the SDK has written its response.
func (p *post) finish() {
	p.release()
	// A failed write fails the flush.
	if p.served != nil && http.NewResponseController(p.reply).Flush() != nil {
		p.served.Undelivered()
	}
}

// withinRequest gives a call its arguments back, and ends it when its client goes away. The SDK
// would let the call of an older client run on.
func withinRequest(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		p := postOf(ctx)
		if call, ok := request.(*sdk.CallToolRequest); ok && p.arguments != nil {
			call.Params.Arguments = p.arguments
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(p.ctx, cancel)()
		return next(ctx, method, request)
	}
}

// node is the Backend of a node's own port.
type node struct {
	service *api.Service
	calls   *openCalls
}

func (n node) Do(ctx context.Context, op *commands.Operation, request []byte) ([]byte, error) {
	p := postOf(ctx)
	accepted, err := n.service.Accept(p.call(op, request))
	if err != nil {
		return nil, err
	}
	if op.Dispatch {
		var leave func()
		ctx, leave = n.calls.enter(ctx, p)
		defer leave()
	}
	reply, err := accepted.Do(ctx)
	if p.hold(reply); op.Dispatch && err == nil {
		p.served = accepted
	}
	return reply, err
}

func (n node) Stream(ctx context.Context, op *commands.Operation, request []byte, send func(api.Item) error) error {
	p := postOf(ctx)
	ctx, leave := n.calls.enter(ctx, p)
	defer leave()
	return n.service.Stream(ctx, p.call(op, request), func(item api.Item) error {
		if item.Kind == api.Opened || item.Kind == api.Idle {
			// A comment sends the headers, and keeps proxies from closing a quiet stream. The SDK
			// writes only when this call tells it to, or has returned.
			p.reply.Header().Set("X-Accel-Buffering", "no")
			_, _ = io.WriteString(p.reply, ": idle\n\n") // A failed write fails the flush.
			if err := http.NewResponseController(p.reply).Flush(); err != nil {
				return err
			}
		}
		p.hold(item.Body)
		err := send(item)
		if item.Kind == api.Offer && err == nil {
			p.release() // It has gone out as a notification, and is no part of the result.
		}
		return err
	})
}
