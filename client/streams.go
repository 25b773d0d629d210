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
	return &Set[E]{client: c, name: name, types: declareTypes(c, types)}
}

// Stream names one stream of the set.
func (s *Set[E]) Stream(name string) Stream[E] {
	return Stream[E]{Log[E]{client: s.client, types: s.types, set: s.name, stream: name}}
}

func (s *Set[E]) whole() Log[E] {
	return Log[E]{client: s.client, types: s.types, set: s.name, wholeSet: true}
}

// StreamInfo is one stream of a set.
type StreamInfo struct {
	Stream string
	Head   Head
}

// Streams yields the streams whose names start with prefix, in name order.
func (s *Set[E]) Streams(ctx context.Context, prefix string) iter.Seq2[StreamInfo, error] {
	request := &commands.ListStreamsRequest{Set: s.name, Paging: &commands.Paging{Prefix: prefix, Limit: commands.MaxPageItems}}
	return items(Pages(ctx, s.client, commands.OpListStreams, request), (*commands.StreamList).GetStreams, newStreamInfo)
}

// StreamsPage is one page of Streams.
func (s *Set[E]) StreamsPage(ctx context.Context, prefix string, limit int, cursor string) (Page[StreamInfo], error) {
	request := &commands.ListStreamsRequest{Set: s.name, Paging: &commands.Paging{Prefix: prefix, Limit: pageLimit(limit), Cursor: cursor}}
	return page(ctx, s.client, commands.OpListStreams, request, (*commands.StreamList).GetStreams, newStreamInfo)
}

func newStreamInfo(s *commands.StreamInfo) (StreamInfo, error) {
	return StreamInfo{Stream: s.Stream, Head: newHead(s.Head)}, nil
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

// Append adds an event.
func (s Stream[E]) Append(event E, options ...AppendOption) Mutation {
	return s.AppendAll([]E{event}, options...)
}

// AppendAll is Append for several events.
func (s Stream[E]) AppendAll(events []E, options ...AppendOption) Mutation {
	o := collect(options)
	encoded, err := s.types.encode(events, o)
	return s.client.mutation(&commands.Mutation{Append: &commands.Append{
		Set: s.set, Stream: s.stream, Events: encoded, ExpectedRevision: o.revision, Generation: o.generation, SkipKnown: o.skipKnown,
	}}, err)
}

// Check writes nothing, and fails its commit with RevisionConflict unless the stream still has this head.
func (s Stream[E]) Check(head Head) Mutation {
	return s.client.mutation(&commands.Mutation{Check: s.check(head.Generation, head.Revision)}, nil)
}

func (s Stream[E]) check(generation, revision uint64) *commands.Check {
	return &commands.Check{Set: s.set, Stream: s.stream, Generation: &generation, ExpectedRevision: &revision}
}

// Delete purges the whole stream and starts its next generation. For a stream of more than
// commands.MaxWork events, see Client.DeleteStream.
func (s Stream[E]) Delete(options ...DeleteOption) Mutation {
	deletion := &commands.DeleteStream{Set: s.set, Stream: s.stream, ExpectedRevision: collect(options).revision}
	return s.client.mutation(&commands.Mutation{DeleteStream: deletion}, nil)
}

// A Topic is a log of its own, usually read by groups.
type Topic[E Typed] struct{ Log[E] }

// NewTopic names a topic in the client's scope. Its types are given as for NewSet.
func NewTopic[E Typed](c *Client, name string, types ...E) *Topic[E] {
	return &Topic[E]{Log[E]{client: c, types: declareTypes(c, types), topic: name}}
}

// Publish adds an event.
func (t *Topic[E]) Publish(event E, options ...PublishOption) Mutation {
	return t.PublishAll([]E{event}, options...)
}

// PublishAll is Publish for several events.
func (t *Topic[E]) PublishAll(events []E, options ...PublishOption) Mutation {
	o := collect(options)
	encoded, err := t.types.encode(events, o)
	return t.client.mutation(&commands.Mutation{Publish: &commands.Publish{
		Topic: t.topic, Events: encoded, Generation: o.generation, SkipKnown: o.skipKnown,
	}}, err)
}

// Configure changes the settings that are given, and keeps the rest.
func (t *Topic[E]) Configure(ctx context.Context, settings *commands.Settings) error {
	return t.client.configure(ctx, "topic", t.topic, settings)
}
