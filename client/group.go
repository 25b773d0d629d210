package client

import (
	"context"
	"iter"
	"log/slog"

	"github.com/keyload/keyload/client/internal/worker"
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

// GroupInfo is where a group stands.
type GroupInfo struct {
	// Checkpoint is the sequence up to which every event is finished.
	Checkpoint uint64
	// Lag counts the events that are not finished, of which some are Leased or Dead.
	Lag, Leased, Dead uint64
	Paused            bool
	// Config is what the group was created with, with the defaults filled in.
	Config GroupConfig
}

// Info shows the group's checkpoint and lag.
func (g *Group[E]) Info(ctx context.Context) (GroupInfo, error) {
	found, err := Call(ctx, g.log.client, commands.OpGetGroup, &commands.GroupRequest{Group: g.name})
	if err != nil {
		return GroupInfo{}, err
	}
	info := found.Info
	return GroupInfo{
		Checkpoint: info.Checkpoint, Lag: info.Lag, Leased: info.Leased, Dead: info.Dead, Paused: info.Paused,
		Config: GroupConfig{Types: info.Source.GetTypes(), FromNow: info.Source.GetStart() == "now", Retry: info.Retry},
	}, nil
}

// A DeadEvent is one that a group gave up on.
type DeadEvent[E Typed] struct {
	// Event is left undecoded, so that one that died because it does not decode can be listed.
	Event *commands.Event
	// Attempt counts the deliveries.
	Attempt uint32
	// Error is why its last attempt failed, or why it is dead.
	Error string

	types eventTypes[E]
}

// Decode returns the event's data as its handler would get it.
func (d DeadEvent[E]) Decode() (E, error) {
	event, err := d.types.decode(d.Event)
	return event.Data, err
}

// Dead yields the events that the group gave up on.
func (g *Group[E]) Dead(ctx context.Context) iter.Seq2[DeadEvent[E], error] {
	pages := Pages(ctx, g.log.client, commands.OpListDeadEvents, &commands.ListDeadEventsRequest{Group: g.name})
	return items(pages, (*commands.DeadEventList).GetDead, func(d *commands.DeadEvent) (DeadEvent[E], error) {
		return DeadEvent[E]{Event: d.Event, Attempt: d.Attempt, Error: d.Error, types: g.log.types}, nil
	})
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
	decode := func(j *worker.Job) (E, error) {
		event, err := g.log.types.decode(j.Event)
		return event.Data, err
	}
	return work(ctx, g.log.client, collectWork(options, slog.String("group", g.name)).Config, worker.Group(g.name), decode, handle)
}
