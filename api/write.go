package api

import (
	"context"
	"errors"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/apikey"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/raftnode"
)

// Submit serves a request whose route is Submitted. It calls done once, perhaps before it returns;
// done must not block. Requests submitted one after another reach the log in that order.
func (r *Request) Submit(done func(reply []byte, err error)) {
	command, err := r.command()
	if err != nil {
		done(r.finish(nil, err))
		return
	}
	r.service.node.Submit(command, func(outcome []byte, _ uint64, err error) {
		done(r.finish(r.receipt(outcome, err)))
	})
}

func (r *Request) write(ctx context.Context) ([]byte, error) {
	command, err := r.command()
	if err != nil {
		return nil, err
	}
	outcome, _, err := r.service.node.Propose(ctx, command)
	return r.receipt(outcome, err)
}

// command prepares the request for the log.
func (r *Request) command() ([]byte, error) {
	node, op := r.service.node, r.call.Op
	if node.LowDisk() && fsm.Grows(r.call) {
		return nil, commands.Unavailable.Errorf("the node or its leader is low on disk, and takes no new data; free some space, or purge and then run cluster/compact")
	}
	if err := fsm.Resolve(&r.call); err != nil {
		return nil, err
	}
	var newKeyHash []byte
	if op == commands.OpCreateKey.Operation {
		r.newKey = secrets.NewKey()
		newKeyHash = apikey.Hash(r.newKey)
	}
	r.service.metrics.proposals.Inc()
	return fsm.EncodeCommand(r.call, newKeyHash), nil
}

// outcome turns the log's answer into the operation's reply, in protobuf.
func (r *Request) outcome(encoded []byte, err error) ([]byte, error) {
	// INVARIANT(unavailable-means-not-applied): Only a command that is known to have had no effect
	// is answered Unavailable.
	if errors.Is(err, raftnode.ErrUnavailable) {
		return nil, err
	}
	if err != nil {
		return nil, r.unknownOutcome(err)
	}
	reply, refusal, err := fsm.DecodeOutcome(encoded)
	switch {
	case err != nil:
		return nil, r.unknownOutcome(err)
	case refusal != nil:
		return nil, refusal
	}
	return reply, nil
}

// receipt is the outcome in the caller's encoding.
func (r *Request) receipt(outcome []byte, err error) ([]byte, error) {
	encoded, err := r.outcome(outcome, err)
	if err != nil || r.call.Encoding == wire.Protobuf && r.newKey == "" {
		return encoded, err
	}
	reply := r.call.Op.NewReply()
	if err := reply.UnmarshalVTUnsafe(encoded); err != nil {
		return nil, r.unknownOutcome(err)
	}
	// INVARIANT(key-shown-once): A replay of keys/create names the first key, and shows none.
	if created, ok := reply.(*commands.CreatedKey); ok && created.Id == apikey.ID(apikey.Hash(r.newKey)) {
		created.Key = r.newKey
	}
	return r.call.Encoding.Append(nil, reply), nil
}
