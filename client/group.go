package client

import (
	"context"
	"iter"
	"log/slog"
	"time"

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
	// AllPartitions reads every partition of the database, later ones too, instead of the client's own.
	AllPartitions bool
	Retry         *commands.Retry
	Limits        *commands.Limits
}

// Create makes the group. Each member can call it as it starts: a group that exists keeps its place,
// takes the settings that are given, and adds the types to those that it has.
func (g *Group[E]) Create(ctx context.Context, config GroupConfig) error {
	if err := g.log.checkName(); err != nil {
		return err
	}
	source := &commands.GroupSource{Topic: g.log.topic, Set: g.log.set, Stream: g.log.stream, Types: config.Types, AllPartitions: config.AllPartitions}
	if config.FromNow {
		source.Start = "now"
	}
	_, err := Call(ctx, g.log.client, commands.OpCreateGroup, &commands.CreateGroupRequest{Group: g.name, Source: source, Retry: config.Retry, Limits: config.Limits})
	return err
}

// Update changes the settings that are given, and returns those that reset names to their defaults. Unlike
// Create it can narrow the types, and needs the manage permission.
func (g *Group[E]) Update(ctx context.Context, settings *commands.GroupSettings, reset ...string) error {
	_, err := Call(ctx, g.log.client, commands.OpUpdateGroup, &commands.UpdateGroupRequest{Group: g.name, Settings: settings, Reset_: reset})
	return err
}

// Pause stops the group's deliveries. For a group on all partitions, see Queue.Pause.
func (g *Group[E]) Pause(ctx context.Context) error {
	_, err := Call(ctx, g.log.client, commands.OpPauseGroup, &commands.GroupRequest{Group: g.name})
	return err
}

// Resume undoes a Pause of the same scope.
func (g *Group[E]) Resume(ctx context.Context) error {
	_, err := Call(ctx, g.log.client, commands.OpResumeGroup, &commands.GroupRequest{Group: g.name})
	return err
}

// Delete removes the group and its pin, and so stops its workers. What it wrote stays.
func (g *Group[E]) Delete(ctx context.Context) error {
	_, err := Call(ctx, g.log.client, commands.OpDeleteGroup, &commands.GroupRequest{Group: g.name})
	return err
}

// GroupInfo is where a group stands.
type GroupInfo struct {
	// Checkpoint is the sequence up to which every event is finished.
	Checkpoint uint64
	// Lag counts the events that are not finished, some of which are in the states after it.
	Lag, Leased, Dead, Scheduled, Blocked uint64
	// Oldest is how long the oldest ready event has been due.
	Oldest time.Duration
	Paused bool
	// Config is the group's definition, with the defaults filled in.
	Config GroupConfig
}

// Info shows the group's checkpoint and lag.
func (g *Group[E]) Info(ctx context.Context) (GroupInfo, error) { return g.infoFrom(ctx, g.log.client) }

func (g *Group[E]) infoFrom(ctx context.Context, c *Client) (GroupInfo, error) {
	found, err := Call(ctx, c, commands.OpGetGroup, &commands.GroupRequest{Group: g.name})
	if err != nil {
		return GroupInfo{}, err
	}
	info := found.Info
	return GroupInfo{
		Checkpoint: info.Checkpoint, Lag: info.Lag, Leased: info.Leased, Dead: info.Dead, Paused: info.Paused,
		Scheduled: info.GetScheduled(), Blocked: info.GetBlocked(), Oldest: info.Oldest.AsDuration(),
		Config: GroupConfig{
			Types: info.Source.GetTypes(), FromNow: info.Source.GetStart() == "now", AllPartitions: info.Source.GetAllPartitions(),
			Retry: info.Retry, Limits: info.Limits,
		},
	}, nil
}

// A PendingEvent is one that a group has not finished.
type PendingEvent[E Typed] struct {
	// Event is left undecoded, so that one that died because it does not decode can be listed.
	Event *commands.Event
	// Due is when it can next be claimed.
	Due time.Time
	// Attempt counts the deliveries.
	Attempt uint32
	// Error is why its last attempt failed, or why it is dead.
	Error string
	// BlockedBy is the sequence of the dead or backing-off event that it waits behind, or zero.
	BlockedBy uint64
	Death

	types eventTypes[E]
}

// Decode returns the event's data as its handler would get it.
func (p PendingEvent[E]) Decode() (E, error) {
	event, err := p.types.decode(p.Event)
	return event.Data, err
}

func (g *Group[E]) newPending(p *commands.PendingEvent) (PendingEvent[E], error) {
	return PendingEvent[E]{p.Event, timeOrZero(p.Due), p.Attempt, p.Error, p.GetBlockedBy(), newDeath(p.Died, p.Cause), g.log.types}, nil
}

// List yields the events that are "ready", "blocked", "scheduled", "leased" or "dead", and claims none.
func (g *Group[E]) List(ctx context.Context, state string) iter.Seq2[PendingEvent[E], error] {
	pages := Pages(ctx, g.log.client, commands.OpListGroupEvents, &commands.ListGroupEventsRequest{Group: g.name, State: state})
	return items(pages, (*commands.PendingEventList).GetEvents, g.newPending)
}

// ListPage is one page of List.
func (g *Group[E]) ListPage(ctx context.Context, state string, limit int, cursor string) (Page[PendingEvent[E]], error) {
	request := &commands.ListGroupEventsRequest{Group: g.name, State: state, Limit: pageLimit(limit), Cursor: cursor}
	return page(ctx, g.log.client, commands.OpListGroupEvents, request, (*commands.PendingEventList).GetEvents, g.newPending)
}

// Dead yields the events that the group gave up on.
func (g *Group[E]) Dead(ctx context.Context) iter.Seq2[PendingEvent[E], error] {
	return g.List(ctx, "dead")
}

// An InspectedEvent is an event with all that a group knows of it.
type InspectedEvent[E Typed] struct {
	PendingEvent[E]
	Progress
	// Behind is the sequence of an earlier, unfinished event of its key, or zero.
	Behind uint64
}

// Inspect shows how the event at a sequence stands in the group.
func (g *Group[E]) Inspect(ctx context.Context, sequence uint64) (InspectedEvent[E], error) {
	found, err := Call(ctx, g.log.client, commands.OpInspectEvent, &commands.InspectEventRequest{Group: g.name, Sequence: sequence})
	if err != nil {
		return InspectedEvent[E]{}, err
	}
	pending, err := g.newPending(found.Pending)
	return InspectedEvent[E]{pending, newProgress(found.State, found.Errors), found.GetBehind()}, err
}

// RetryNow makes due those of the events that are backing off or snoozed, and returns how many that were.
func (g *Group[E]) RetryNow(ctx context.Context, sequences ...uint64) (uint64, error) {
	return countAll(ctx, g.log.client, commands.OpRetryEvents, &commands.RetryEventsRequest{Group: g.name, Sequences: sequences})
}

// RedriveAll makes every event that is dead now due again, and returns how many that were.
func (g *Group[E]) RedriveAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, g.log.client, commands.OpRedriveGroup, &commands.DeadEventsRequest{Group: g.name, All: true})
}

// DiscardAll finishes every event that is dead now without delivering it, and returns how many that were.
func (g *Group[E]) DiscardAll(ctx context.Context) (uint64, error) {
	return countAll(ctx, g.log.client, commands.OpDiscardGroup, &commands.DeadEventsRequest{Group: g.name, All: true})
}

// Work is Queue.Work for the group's events. The key is the stream, or a topic event's key. While
// the group is paused, it waits. A group on all partitions is worked in all, unless the client names one.
func (g *Group[E]) Work(ctx context.Context, handle Handler[E], options ...WorkOption) error {
	decode := func(j *worker.Job) (E, error) {
		event, err := g.log.types.decode(j.Event)
		return event.Data, err
	}
	return work(ctx, g.log.client, g.workConfig(ctx, options), worker.Group(g.name), decode, handle)
}

func (g *Group[E]) workConfig(ctx context.Context, options []WorkOption) worker.Config {
	config := collectWork(options, slog.String("group", g.name)).Config
	if !config.AllPartitions && g.log.client.conn.Scope.Partition == "" {
		info, _ := g.infoFrom(ctx, g.log.client.linearizable()) // The first receive meets the same error.
		config.AllPartitions = info.Config.AllPartitions
	}
	return config
}
