package stdio

import (
	"context"
	"iter"
	"time"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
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

func (r remote) Do(ctx context.Context, op *commands.Operation, body []byte) ([]byte, error) {
	request, err := decode(op, body)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.patience(op, request))
	defer cancel()
	if read, ok := request.(*commands.ReadStreamRequest); ok && read.MaxBytes > 0 {
		return r.readWithin(ctx, read)
	}
	reply, err := r.client.Do(ctx, op, request)
	if err != nil {
		return nil, err
	}
	return commands.AppendJSON(nil, reply), nil
}

func (r remote) patience(op *commands.Operation, request commands.Request) time.Duration {
	if receive, ok := request.(interface{ GetClaiming() *commands.Claiming }); ok {
		return r.timeout + receive.GetClaiming().GetWait().AsDuration()
	}
	if op == commands.OpVerifyCluster.Operation || op == commands.OpCompactCluster.Operation {
		return r.timeout + time.Hour // They read the whole database.
	}
	return r.timeout
}

// readWithin shortens a page until its JSON fits max_bytes. The node measured it as protobuf.
func (r remote) readWithin(ctx context.Context, request *commands.ReadStreamRequest) ([]byte, error) {
	for {
		page, err := client.Call(ctx, r.client, commands.OpReadStream, request)
		if err != nil {
			return nil, err
		}
		size := commands.SizeJSON(page)
		if size <= int(request.MaxBytes) {
			return commands.AppendJSON(nil, page), nil
		}
		if len(page.Events) <= 1 {
			return nil, commands.BudgetExceeded.Errorf("the shortest page takes %d bytes; raise max_bytes", size)
		}
		request.Limit = uint32(max(1, len(page.Events)*int(request.MaxBytes)/size))
	}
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
		if !yield(first, nil) {
			return
		}
		for page, err := range r.client.Incarnation(first.Cut.Incarnation).Follow(ctx, follow) {
			// The follow's own opening page may have nothing to add to the first.
			if (err != nil || page.Next != first.Next) && !yield(page, err) {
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
	for item, err := range items {
		if err != nil {
			return emit(api.End, &commands.End{Error: mcp.Problem(err)})
		}
		if err := emit(kind, item); err != nil {
			return err
		}
	}
	return emit(api.End, &commands.End{})
}
