package client

import (
	"context"

	"github.com/keyload/keyload/commands"
)

// Drop deletes the collection from all partitions, with its documents, indexes and settings. It is
// refused with Validation if the client names a partition, and with NotFound if there is nothing to delete.
func (c *Collection[T]) Drop(ctx context.Context) error {
	return c.client.deleteResource(ctx, "collection", c.name)
}

// Drop deletes the queue with its schedules, as Collection.Drop does a collection.
func (q *Queue[T]) Drop(ctx context.Context) error {
	return q.client.deleteResource(ctx, "queue", q.name)
}

// Drop deletes the set, as Collection.Drop does a collection. It is refused with ResourceExhausted while
// a group or a feed has unfinished events there.
func (s *Set[E]) Drop(ctx context.Context) error { return s.client.deleteResource(ctx, "set", s.name) }

// Drop deletes the topic, as Set.Drop does a set.
func (t *Topic[E]) Drop(ctx context.Context) error {
	return t.client.deleteResource(ctx, "topic", t.topic)
}

func (c *Client) deleteResource(ctx context.Context, kind, name string) error {
	_, err := Call(ctx, c, commands.OpDeleteResource, &commands.DeleteResourceRequest{Kind: kind, Name: name})
	return err
}

// DropPartition deletes a partition of the client's database, with all its data, groups and schedules.
// It is refused as Set.Drop is.
func (c *Client) DropPartition(ctx context.Context, name string) error {
	_, err := Call(ctx, c, commands.OpDeletePartition, &commands.DeletePartitionRequest{Name: name})
	return err
}

// DropDatabase deletes a database of the client's tenant, with all that it holds. It is refused as Set.Drop is.
func (c *Client) DropDatabase(ctx context.Context, name string) error {
	_, err := Call(ctx, c, commands.OpDeleteDatabase, &commands.DeleteDatabaseRequest{Name: name})
	return err
}
