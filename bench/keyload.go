package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// The names of what the workloads write to.
const orders, emails, projector = "orders", "emails", "projector"

type keyloadStore struct {
	cluster   *cluster
	transport transport
}

func (c *cluster) store() keyloadStore { return keyloadStore{c, c.client.Do} }

func startKeyloadStore(ctx context.Context, t *trial) (eventStore, error) {
	c, err := startCluster(ctx, t, nil)
	if err != nil {
		return nil, err
	}
	return c.store(), nil
}

func newEvents(n int, data []byte) []*commands.NewEvent {
	events := make([]*commands.NewEvent, n)
	for i := range events {
		events[i] = &commands.NewEvent{Type: eventType, Data: data}
	}
	return events
}

func appendOf(e event) *commands.Mutation {
	return &commands.Mutation{Append: &commands.Append{
		Set: orders, Stream: e.name(), ExpectedRevision: new(uint64(e.revision - 1)), Events: newEvents(1, e.data()),
	}}
}

func enqueueOf(queue string, data []byte) *commands.Mutation {
	return &commands.Mutation{Enqueue: &commands.Enqueue{Queue: queue, Data: data}}
}

func ackOf(token string) *commands.Mutation {
	return &commands.Mutation{Ack: &commands.Ack{Token: token}}
}

func logOf(stream int) *commands.Log {
	return &commands.Log{Set: orders, Stream: event{stream: stream}.name()}
}

func (k keyloadStore) append(ctx context.Context, e event) error {
	return k.transport.commit(ctx, appendOf(e))
}

func (k keyloadStore) commit(ctx context.Context, e event) error {
	appending := appendOf(e)
	id, data := appending.Append.Stream, appending.Append.Events[0].Data
	document := &commands.PutDocument{Collection: orders, Id: id, Data: data}
	return k.transport.commit(ctx, &commands.Mutation{PutDocument: document}, appending, enqueueOf(emails, data))
}

func (k keyloadStore) committed(ctx context.Context) (documents, jobs int, err error) {
	collection, err := call(ctx, k.transport, commands.OpGetResource, &commands.GetResourceRequest{Kind: "collection", Name: orders})
	if err != nil {
		return 0, 0, err
	}
	jobs, err = keyloadQueue{keyloadStore: k}.unfinished(ctx)
	return int(collection.GetResource().GetCount()), jobs, err
}

// commitAll commits total mutations, as many to a command as it takes, and in order.
func (d transport) commitAll(ctx context.Context, total int, mutation func(i int) *commands.Mutation) error {
	for from := 0; from < total; from += batchSize {
		mutations := make([]*commands.Mutation, min(batchSize, total-from))
		for i := range mutations {
			mutations[i] = mutation(from + i)
		}
		if err := d.commit(ctx, mutations...); err != nil {
			return err
		}
	}
	return nil
}

func (k keyloadStore) load(ctx context.Context, events []event) error {
	return k.transport.commitAll(ctx, len(events), func(i int) *commands.Mutation { return appendOf(events[i]) })
}

func (k keyloadStore) read(ctx context.Context, stream int, visit visitor) error {
	page, err := call(ctx, k.transport, commands.OpReadStream, &commands.ReadStreamRequest{Log: logOf(stream)})
	for _, e := range page.GetEvents() {
		visit(e.Data)
	}
	return err
}

func (k keyloadStore) scan(ctx context.Context, visit visitor) error {
	for page, err := range k.cluster.client.Follow(ctx, &commands.ReadEventsRequest{Limit: batchSize}) {
		for _, e := range page.GetEvents() {
			visit(e.Data)
		}
		if !page.GetHasMore() {
			return err
		}
	}
	return ctx.Err()
}

func (keyloadStore) importLine(e event) []byte {
	return fmt.Appendf(nil, `{"set":%q,"stream":%q,"id":%q,"type":%q,"data":%s}`+"\n", orders, e.name(), newID(), eventType, e.data())
}

func (k keyloadStore) importFile(ctx context.Context, path string) error {
	_, err := output(k.cluster.cli(ctx, "import", path))
	return err
}

type keyloadQueue struct{ keyloadStore }

func (k keyloadStore) openQueue(context.Context, bool) (queue, error) {
	return keyloadQueue{k}, nil
}

func (q keyloadQueue) enqueue(ctx context.Context, e event) error {
	return q.transport.commit(ctx, enqueueOf(emails, e.data()))
}

func (q keyloadQueue) work(ctx context.Context, handle visitor) error {
	return client.NewQueue[json.RawMessage](q.cluster.client, emails).Work(ctx, func(_ context.Context, job *client.Job[json.RawMessage]) error {
		handle(job.Data)
		return nil
	})
}

func (q keyloadQueue) unfinished(ctx context.Context) (int, error) {
	info, err := call(ctx, q.transport, commands.OpGetQueue, &commands.QueueRequest{Queue: emails})
	return int(info.GetReady() + info.GetScheduled() + info.GetLeased() + info.GetDead()), err
}

type keyloadGroup struct{ keyloadStore }

func (d transport) createGroup(ctx context.Context, name string, source *commands.GroupSource) error {
	return send(ctx, d, commands.OpCreateGroup, &commands.CreateGroupRequest{Group: name, Source: source})
}

func (k keyloadStore) openGroup(ctx context.Context) (consumer, error) {
	return keyloadGroup{k}, k.transport.createGroup(ctx, projector, &commands.GroupSource{Set: orders})
}

func (g keyloadGroup) work(ctx context.Context, handle visitor) error {
	return client.NewSet[client.RawEvent](g.cluster.client, orders).Group(projector).Work(ctx, func(_ context.Context, job *client.Job[client.RawEvent]) error {
		handle(job.Data.JSON)
		return nil
	})
}

func (g keyloadGroup) unfinished(ctx context.Context) (int, error) {
	group, err := call(ctx, g.transport, commands.OpGetGroup, &commands.GroupRequest{Group: projector})
	return int(group.GetInfo().GetLag()), err
}
