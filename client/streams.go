package client

import (
	"context"
	"iter"

	"github.com/keyload/keyload/commands"
)

// A Set holds streams of events of type E.
type Set[E Typed] struct {
	client *Client
	name   string
	types  eventTypes[E]
}

// NewSet names a set in the client's scope. If E is an interface, give a value of each type that
// its streams hold:
//
//	orders := client.NewSet[OrderEvent](c, "orders", Placed{}, Paid{})
//
// It panics if two of them claim the same event type and version.
func NewSet[E Typed](c *Client, name string, types ...E) *Set[E] {
	return &Set[E]{client: c, name: name, types: declareTypes(types)}
}

// Stream names one stream of the set.
func (s *Set[E]) Stream(name string) Stream[E] {
	return Stream[E]{Log[E]{client: s.client, types: s.types, set: s.name, stream: name}}
}

func (s *Set[E]) whole() Log[E] {
	return Log[E]{client: s.client, types: s.types, set: s.name, wholeSet: true}
}

// Streams yields the streams whose names start with prefix, in name order.
func (s *Set[E]) Streams(ctx context.Context, prefix string) iter.Seq2[*commands.StreamInfo, error] {
	request := &commands.ListStreamsRequest{Set: s.name, Paging: &commands.Paging{Prefix: prefix, Limit: commands.MaxPageItems}}
	return Items(Pages(ctx, s.client, commands.OpListStreams, request), (*commands.StreamList).GetStreams)
}

// Events yields the events of all the set's streams above a sequence, in commit order.
func (s *Set[E]) Events(ctx context.Context, after uint64) iter.Seq2[Event[E], error] {
	request := &commands.ReadEventsRequest{Sets: []string{s.name}, After: after, Limit: commands.MaxPageItems}
	return items(Pages(ctx, s.client, commands.OpReadEvents, request), (*commands.EventPage).GetEvents, s.types.decode)
}

// Follow is like Events, and then yields each new event.
func (s *Set[E]) Follow(ctx context.Context, after uint64) iter.Seq2[Event[E], error] {
	return s.whole().Follow(ctx, after)
}

// Group names a group that reads the whole set.
func (s *Set[E]) Group(name string) *Group[E] { return s.whole().Group(name) }

// Configure changes the settings that are given, and keeps the rest.
func (s *Set[E]) Configure(ctx context.Context, settings *commands.Settings) error {
	return s.client.configure(ctx, "set", s.name, settings)
}

// A Stream is the history of one thing.
type Stream[E Typed] struct{ Log[E] }

// Append adds an event. It takes Expect, Generation, SkipKnown, ID, Headers and Occurred.
func (s Stream[E]) Append(event E, options ...Option) Mutation {
	return s.AppendAll([]E{event}, options...)
}

// AppendAll is Append for several events.
func (s Stream[E]) AppendAll(events []E, options ...Option) Mutation {
	encoded, err := s.types.encode(events)
	return s.client.mutation(&commands.Mutation{Append: &commands.Append{Set: s.set, Stream: s.stream, Events: encoded}}, err, options)
}

// Delete purges the whole stream and starts its next generation. It takes Expect. For a stream of
// more than commands.MaxWork events, see Client.DeleteStream.
func (s Stream[E]) Delete(options ...Option) Mutation {
	return s.client.mutation(&commands.Mutation{DeleteStream: &commands.DeleteStream{Set: s.set, Stream: s.stream}}, nil, options)
}

// A Topic is a log of its own, usually read by groups.
type Topic[E Typed] struct{ Log[E] }

// NewTopic names a topic in the client's scope. Its types are given as for NewSet.
func NewTopic[E Typed](c *Client, name string, types ...E) *Topic[E] {
	return &Topic[E]{Log[E]{client: c, types: declareTypes(types), topic: name}}
}

// Publish adds an event. It takes Generation, SkipKnown, ID, Key, Headers and Occurred.
func (t *Topic[E]) Publish(event E, options ...Option) Mutation {
	return t.PublishAll([]E{event}, options...)
}

// PublishAll is Publish for several events.
func (t *Topic[E]) PublishAll(events []E, options ...Option) Mutation {
	encoded, err := t.types.encode(events)
	return t.client.mutation(&commands.Mutation{Publish: &commands.Publish{Topic: t.topic, Events: encoded}}, err, options)
}

// Configure changes the settings that are given, and keeps the rest.
func (t *Topic[E]) Configure(ctx context.Context, settings *commands.Settings) error {
	return t.client.configure(ctx, "topic", t.topic, settings)
}

// Log is what a Stream and a Topic have in common.
type Log[E Typed] struct {
	client             *Client
	types              eventTypes[E]
	set, stream, topic string
	wholeSet           bool
}

// checkName keeps a stream whose name is empty from selecting every stream of its set.
func (l Log[E]) checkName() error {
	if l.stream == "" && l.topic == "" && !l.wholeSet {
		return commands.Validation.Errorf("the name of the stream or topic is empty; give one, or use the Set itself for all its streams")
	}
	return nil
}

func (l Log[E]) wire() *commands.Log {
	return &commands.Log{Set: l.set, Stream: l.stream, Topic: l.topic}
}

// Head says where the log stands.
func (l Log[E]) Head(ctx context.Context) (*commands.Head, error) {
	return l.client.head(ctx, l.wire())
}

func (c *Client) head(ctx context.Context, log *commands.Log) (*commands.Head, error) {
	page, err := Call(ctx, c, commands.OpReadStream, &commands.ReadStreamRequest{Log: log, Before: new(uint64(1))})
	return page.GetHead(), err
}

// Read yields the retained events, oldest first, up to the head as it was when the read began.
func (l Log[E]) Read(ctx context.Context) iter.Seq2[Event[E], error] {
	return l.read(ctx, &commands.ReadStreamRequest{Limit: commands.MaxPageItems})
}

// ReadAfter is Read from above a revision. It fails with HistoryUnavailable rather than skip any.
func (l Log[E]) ReadAfter(ctx context.Context, revision uint64) iter.Seq2[Event[E], error] {
	return l.read(ctx, &commands.ReadStreamRequest{After: &revision, Limit: commands.MaxPageItems})
}

// ReadBackward yields the retained events, newest first.
func (l Log[E]) ReadBackward(ctx context.Context) iter.Seq2[Event[E], error] {
	return l.read(ctx, &commands.ReadStreamRequest{Direction: "backward"})
}

func (l Log[E]) read(ctx context.Context, request *commands.ReadStreamRequest) iter.Seq2[Event[E], error] {
	request.Log = l.wire()
	return items(Pages(ctx, l.client, commands.OpReadStream, request), (*commands.StreamPage).GetEvents, l.types.decode)
}

// Follow yields the events above a sequence (not a revision), and then each new one, across
// failures of nodes. It ends only with an error, such as the context's.
func (l Log[E]) Follow(ctx context.Context, after uint64) iter.Seq2[Event[E], error] {
	if err := l.checkName(); err != nil {
		return func(yield func(Event[E], error) bool) { finish(yield, err) }
	}
	request := &commands.ReadEventsRequest{Sets: []string{l.set}, Stream: l.stream, After: after, Limit: commands.MaxPageItems}
	if l.topic != "" {
		request.Sets, request.Topics = nil, []string{l.topic}
	}
	return items(l.client.Follow(ctx, request), (*commands.EventPage).GetEvents, l.types.decode)
}

// Purge drops the events up to and including a revision. It takes Generation. For more than
// commands.MaxWork events, see Client.Purge.
func (l Log[E]) Purge(through uint64, options ...Option) Mutation {
	return l.client.mutation(&commands.Mutation{Purge: &commands.Purge{Log: l.wire(), Through: through}}, nil, options)
}

// Erase removes the bodies of the events in a range of revisions, and the stream's snapshot. It
// takes Generation. For more than commands.MaxWork events, see Client.Erase.
func (l Log[E]) Erase(from, through uint64, options ...Option) Mutation {
	return l.client.mutation(&commands.Mutation{Erase: &commands.Erase{Log: l.wire(), From: &from, Through: &through}}, nil, options)
}

// Group names a group that reads this log.
func (l Log[E]) Group(name string) *Group[E] { return &Group[E]{log: l, name: name} }
