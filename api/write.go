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

const (
	// bulkBytes is the size from which a command may not take the last of the node's queue.
	bulkBytes = 64 << 10
	// A sender with more than crowdCalls open has classes of its own, which it shares with others like it.
	crowdCalls = 1024
	crowdClass = 1 << 24
)

// Sender is one who submits many requests at a time.
type Sender struct {
	// Session, unless 0, is from NewSession, and keeps the sender's writes in order.
	Session uint64
	// Open is how many of its calls are unanswered.
	Open int
}

// NewSession returns a number for Sender.Session.
func (s *Service) NewSession() uint64 { return s.node.NewSession() }

// Submit serves a request whose route is Submitted. It calls done once, perhaps before it returns;
// done must not block.
func (r *Request) Submit(from Sender, done func(reply []byte, err error)) {
	command, riders, err := r.proposal()
	if err != nil {
		done(r.finish(nil, err))
		return
	}
	if command.Session = from.Session; from.Open > crowdCalls {
		command.Class, command.Bulk = command.Class|crowdClass, true
	}
	r.service.node.Submit(command, func(result raftnode.Result, err error) {
		done(r.finish(r.receipt(result, err)))
	}, riders...)
}

func (r *Request) write(ctx context.Context) ([]byte, error) {
	command, riders, err := r.proposal()
	if err != nil {
		return nil, err
	}
	return r.receipt(r.service.node.Propose(ctx, command, riders...))
}

// proposal is command for a request that goes to the log once.
func (r *Request) proposal() (command raftnode.Command, riders []raftnode.Rider, err error) {
	if command, err = r.command(); err != nil {
		return command, nil, err
	}
	riders = r.riders()
	// Decoded, small mutations take thirty times the bytes that the memory budget counts for them.
	if commit, ok := r.call.Request.(*commands.CommitRequest); ok {
		commit.Mutations = nil
	}
	return command, riders, nil
}

// command prepares the request for the log.
func (r *Request) command() (c raftnode.Command, err error) {
	node, op := r.service.node, r.call.Op
	if node.LowDisk() && fsm.Grows(r.call) {
		return c, commands.Unavailable.Errorf("the node or its leader is low on disk, and takes no new data; free some space, or purge")
	}
	if err := fsm.Resolve(&r.call); err != nil {
		return c, err
	}
	var newKeyHash []byte
	if op == commands.OpCreateKey.Operation {
		r.newKey = secrets.NewKey()
		newKeyHash = apikey.Hash(r.newKey)
	}
	r.service.metrics.proposals.Inc()
	data := fsm.EncodeCommand(r.call, newKeyHash)
	return raftnode.Command{Data: data, Class: fsm.ClassOf(r.call, len(data)), Bulk: len(data) > bulkBytes}, nil
}

// outcome turns the log's answer into the operation's reply, in protobuf.
func (r *Request) outcome(result raftnode.Result, err error) ([]byte, error) {
	// INVARIANT(unavailable-means-not-applied): Only a command that is known to have had no effect
	// is answered Unavailable.
	if errors.Is(err, raftnode.ErrUnavailable) {
		return nil, err
	}
	if err != nil {
		return nil, r.unknownOutcome(err)
	}
	reply, refusal, err := fsm.DecodeOutcome(result.Outcome)
	switch {
	case err != nil:
		return nil, r.unknownOutcome(err)
	case refusal != nil && refusal.Is(commands.CommandExpired):
		return nil, r.expired(result, refusal)
	case refusal != nil:
		return nil, refusal
	}
	return reply, nil
}

// receipt is the outcome in the caller's encoding.
func (r *Request) receipt(result raftnode.Result, err error) ([]byte, error) {
	encoded, err := r.outcome(result, err)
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
