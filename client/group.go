package client

import (
	"context"
	"iter"

	"github.com/keyload/keyload/commands"
)

// A Group is a durable reader of a topic, a stream or a set, whose members share the work.
type Group[E Typed] struct {
	log  Log[E]
	name string
}

// GroupConfig is what defines a group, besides what it reads.
type GroupConfig struct {
	// Types, if any, are the only types of event to deliver.
	Types []string
	// FromNow starts after the latest event, instead of at the first that is retained.
	FromNow bool
	Retry   *commands.Retry
}

// Create makes the group. With the same definition again it changes nothing, so each member can
// call it as it starts.
func (g *Group[E]) Create(ctx context.Context, config GroupConfig) error {
	if err := g.log.checkName(); err != nil {
		return err
	}
	source := &commands.GroupSource{Topic: g.log.topic, Set: g.log.set, Stream: g.log.stream, Types: config.Types}
	if config.FromNow {
		source.Start = "now"
	}
	_, err := Call(ctx, g.log.client, commands.OpCreateGroup, &commands.CreateGroupRequest{Group: g.name, Source: source, Retry: config.Retry})
	return err
}

// Info shows the group's checkpoint and lag.
func (g *Group[E]) Info(ctx context.Context) (*commands.Group, error) {
	found, err := Call(ctx, g.log.client, commands.OpGetGroup, &commands.GroupRequest{Group: g.name})
	return found.GetInfo(), err
}

// Dead yields the events that the group gave up on.
func (g *Group[E]) Dead(ctx context.Context) iter.Seq2[*commands.DeadEvent, error] {
	return Items(Pages(ctx, g.log.client, commands.OpListDeadEvents, &commands.ListDeadEventsRequest{Group: g.name}), (*commands.DeadEventList).GetDead)
}

// RedriveAll makes every dead event due again, and returns how many that were.
func (g *Group[E]) RedriveAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, g.log.client, commands.OpRedriveGroup, &commands.DeadEventsRequest{Group: g.name, All: true})
}

// DiscardAll finishes every dead event without delivering it, and returns how many that were.
func (g *Group[E]) DiscardAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, g.log.client, commands.OpDiscardGroup, &commands.DeadEventsRequest{Group: g.name, All: true})
}

// Work is Queue.Work for the group's events. The key is the stream, or a topic event's key. While
// the group is paused, it waits.
func (g *Group[E]) Work(ctx context.Context, handle Handler[E], options ...WorkOption) error {
	o, err := newWorkOptions(options)
	if err != nil {
		return err
	} else if o.allPartitions || o.singleClaims {
		return commands.Validation.Errorf("AllPartitions and SingleClaims apply only to queues; leave them out")
	}
	o.log = o.log.With("group", g.name)
	return work(ctx, g.log.client, o, g.receive, adapt(handle, func(c *claim) (E, error) {
		event, err := g.log.types.decode(c.event)
		return event.Data, err
	}))
}
