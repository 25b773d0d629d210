package stdio

import (
	"context"
	"iter"
	"time"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
)

// remote is a Backend that calls a cluster.
type remote struct {
	client  *client.Client
	timeout time.Duration
}

func decode(op *commands.Operation, body []byte) (commands.Request, error) {
	request := op.NewRequest()
	if len(body) > 0 {
		if err := commands.DecodeJSON(body, request); err != nil {
			return nil, err
		}
	}
	// The check keeps what protobuf cannot carry, such as an empty list of settings. But it drops
	// a "default" that is spelt out, which the client's own scope would then replace.
	database, partition := request.GetMeta().GetDatabase(), request.GetMeta().GetPartition()
	if err := op.Check(request); err != nil {
		return nil, err
	}
	request.GetMeta().Database, request.GetMeta().Partition = database, partition
	return request, nil
}

func (r remote) Do(call context.Context, op *commands.Operation, body []byte) ([]byte, error) {
	request, err := decode(op, body)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(call, r.timeoutFor(op, request))
	defer cancel()
	for {
		reply, err := r.client.Do(ctx, op, request)
		if err != nil {
			return nil, err
		}
		// INVARIANT(stdio-releases-cancelled-claims): Jobs do not stay leased to a call that was given up.
		if call.Err() != nil && r.release(ctx, request, reply) {
			return nil, call.Err()
		}
		encoded := commands.AppendJSON(nil, reply)
		fitting, items := itemsThatFit(request, reply, encoded)
		switch limit := itemLimit(request); {
		case fitting == items:
			return encoded, nil
		case limit != nil && items > 1 && (op.Kind == commands.KindRead || r.release(ctx, request, reply)):
			*limit = uint32(max(fitting, 1))
		case len(encoded) > maxBytes(request):
			return nil, commands.BudgetExceeded.Errorf("the shortest page takes %d bytes; raise max_bytes", len(encoded))
		default:
			return encoded, nil
		}
	}
}

// release gives back the jobs of a reply, unless the caller can ask for them again under a command ID
// of its own. It reports whether it did.
func (r remote) release(ctx context.Context, request commands.Request, reply commands.Message) bool {
	if request.GetMeta().CommandId != "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.timeout)
	defer cancel()
	commits := api.Releases(request.GetMeta(), reply)
	for _, commit := range commits {
		if _, err := client.Call(ctx, r.client, commands.OpCommit, commit); !api.Released(err) {
			return false
		}
	}
	return len(commits) > 0
}

func (r remote) timeoutFor(op *commands.Operation, request commands.Request) time.Duration {
	if op == commands.OpVerifyCluster.Operation || op == commands.OpCompactCluster.Operation {
		return r.timeout + time.Hour // They read the whole database.
	}
	return r.timeout + wire.WaitOf(request)
}

func (r remote) Stream(ctx context.Context, op *commands.Operation, body []byte, send func(api.Item) error) error {
	request, err := decode(op, body)
	if err != nil {
		return err
	}
	// The client's streams retry for ever, and do not say when they were accepted. So a read of
	// the same thing decides whether this one is refused.
	check, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	if tail, ok := request.(*commands.TailRequest); ok {
		if _, err := client.Call(check, r.client, commands.OpGetEventFeed, &commands.GetFeedRequest{Meta: tail.Meta, Feed: tail.Feed}); err != nil {
			return err
		}
		return relay(api.Offer, r.client.Tail(ctx, tail), send)
	}
	follow := request.(*commands.ReadEventsRequest)
	first, err := client.Call(check, r.client, commands.OpReadEvents, follow)
	if err != nil {
		return err
	}
	follow.After, follow.Start = first.Next, ""
	return relay(api.Page, func(yield func(*commands.EventPage, error) bool) {
		if !yieldInParts(first, yield) {
			return
		}
		for page, err := range r.client.Incarnation(first.Cut.Incarnation).Follow(ctx, follow) {
			if err != nil {
				yield(nil, err)
				return
			}
			// The follow's own opening page may have nothing to add to the first.
			if page.Next != first.Next && !yieldInParts(page, yield) {
				return
			}
		}
	}, send)
}

func relay[M commands.Message](kind api.ItemKind, items iter.Seq2[M, error], send func(api.Item) error) error {
	emit := func(kind api.ItemKind, item commands.Message) error {
		return send(api.Item{Kind: kind, Body: commands.AppendJSON(nil, item)})
	}
	if err := send(api.Item{Kind: api.Opened}); err != nil {
		return err
	}
	end := new(commands.End)
	for item, err := range items {
		if err != nil {
			end.Error = mcp.Problem(err)
			break
		}
		if offer, ok := commands.Message(item).(*commands.Offer); ok {
			end.LastRevision, end.LastToken = &offer.Revision, offer.Token
		}
		if err := emit(kind, item); err != nil {
			return err
		}
	}
	return emit(api.End, end)
}
