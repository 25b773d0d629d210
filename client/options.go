package client

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// A PutOption refines Collection.Put: Expect.
type PutOption interface {
	mutationOption
	appliesToPut()
}

// A DeleteOption refines Collection.Delete and Stream.Delete: Expect.
type DeleteOption interface {
	mutationOption
	appliesToDelete()
}

// An AppendOption refines Stream.Append: Expect, Generation, ID, SkipKnown, Key, Headers, Tags and Occurred.
type AppendOption interface {
	mutationOption
	appliesToAppend()
}

// A PublishOption refines Topic.Publish: Generation, ID, SkipKnown, Key, Headers, Tags and Occurred.
type PublishOption interface {
	mutationOption
	appliesToPublish()
}

// An EnqueueOption refines Queue.Enqueue: ID, SkipKnown, Key, Headers, Delay, Due, Expires, Priority
// and Unique.
type EnqueueOption interface {
	mutationOption
	appliesToEnqueue()
}

// A PurgeOption refines Log.Purge and Log.Erase: Generation.
type PurgeOption interface {
	mutationOption
	appliesToPurge()
}

// A RevisionOption applies to whatever changes a document or a stream.
type RevisionOption interface {
	PutOption
	DeleteOption
	AppendOption
}

// An EventOption applies to whatever adds events.
type EventOption interface {
	AppendOption
	PublishOption
}

// A LogOption applies to whatever adds events or removes some.
type LogOption interface {
	EventOption
	PurgeOption
}

// An ItemOption applies to whatever adds events or a message.
type ItemOption interface {
	EventOption
	EnqueueOption
}

// Expect fails the commit with RevisionConflict unless the document or stream is at this revision.
// Zero means that it does not exist. Default: any revision.
func Expect(revision uint64) RevisionOption {
	return option(func(o *mutationOptions) { o.revision = &revision })
}

// Generation fails the commit with TokenInvalidated unless the stream or topic is in this
// generation. Default: any generation.
func Generation(generation uint64) LogOption {
	return option(func(o *mutationOptions) { o.generation = &generation })
}

// ID names a message, or each of a mutation's events in turn. Default: the server makes up IDs.
func ID(ids ...string) ItemOption {
	return option(func(o *mutationOptions) { o.ids, o.hasIDs = ids, true })
}

// SkipKnown leaves out events and messages whose IDs are known. By default they fail the commit.
func SkipKnown() ItemOption { return option(func(o *mutationOptions) { o.skipKnown = true }) }

// Key makes the messages of a queue, or the events of a topic, that share it go out in order. By
// default they go out side by side. A stream's events only carry it: they are always in order.
func Key(key string) ItemOption { return option(func(o *mutationOptions) { o.key = key }) }

// Headers gives a message, or each event, headers. They must encode as a JSON object. Default: none.
func Headers[T any](headers T) ItemOption {
	encoded, err := encode(JSON{}, headers)
	if string(encoded) == "null" {
		encoded = nil
	}
	return option(func(o *mutationOptions) { o.headers, o.err = encoded, err })
}

// Tags gives each event tags, beside those of its EventTags method. Default: none.
func Tags(tags ...string) EventOption {
	return option(func(o *mutationOptions) { o.tags = append(o.tags, tags...) })
}

// Occurred says when the events happened, by the caller's clock. By default they have only the
// time of their commit.
func Occurred(t time.Time) EventOption {
	return option(func(o *mutationOptions) { o.occurred = timestamppb.New(t) })
}

// Delay holds a message back for this long. By default, or if d is negative, it is due at once.
func Delay(d time.Duration) EnqueueOption {
	return option(func(o *mutationOptions) { o.delay = durationpb.New(d) })
}

// Due holds a message back until this time, instead of a Delay.
func Due(t time.Time) EnqueueOption {
	return option(func(o *mutationOptions) { o.due = timestamppb.New(t) })
}

// Expires makes a message dead if it is not finished by this time. Default: never.
func Expires(t time.Time) EnqueueOption {
	return option(func(o *mutationOptions) { o.expires = timestamppb.New(t) })
}

// Priority is from -9 to 9. Higher goes out first, but never ahead of an earlier message of its key. Default: 0.
func Priority(priority int) EnqueueOption {
	return option(func(o *mutationOptions) { o.priority = int32(min(max(priority, math.MinInt32), math.MaxInt32)) })
}

// OnDuplicate says what becomes of a message whose unique key another unfinished one has.
type OnDuplicate string

// The choices.
const (
	Refuse  OnDuplicate = "refuse"  // The commit fails with DuplicateMessage.
	Skip    OnDuplicate = "skip"    // The new message is left out.
	Replace OnDuplicate = "replace" // The other is removed, or if it is leased, the new one waits behind it.
)

// Unique gives a message a key that only one unfinished message of the queue has in a partition.
func Unique(key string, onDuplicate OnDuplicate) EnqueueOption {
	return option(func(o *mutationOptions) { o.uniqueKey, o.onDuplicate = key, cmp.Or(onDuplicate, Refuse) })
}

// mutationOptions is what the options of one mutation have set.
type mutationOptions struct {
	revision, generation   *uint64
	ids, tags              []string
	hasIDs, skipKnown      bool
	key                    string
	headers                []byte
	delay                  *durationpb.Duration
	occurred, due, expires *timestamppb.Timestamp
	priority               int32
	uniqueKey              string
	onDuplicate            OnDuplicate
	err                    error
}

type mutationOption interface{ apply(*mutationOptions) }

// An option fits every mutation. Each constructor narrows it, by the type that it returns.
type option func(*mutationOptions)

func (set option) apply(o *mutationOptions) { set(o) }
func (option) appliesToPut()                {}
func (option) appliesToDelete()             {}
func (option) appliesToAppend()             {}
func (option) appliesToPublish()            {}
func (option) appliesToEnqueue()            {}
func (option) appliesToPurge()              {}

func collect[O mutationOption](options []O) mutationOptions {
	if len(options) == 0 {
		return mutationOptions{} // The usual case allocates nothing.
	}
	var o mutationOptions
	for _, option := range options {
		option.apply(&o)
	}
	return o
}

// check reports whether the options suit a mutation that adds this many items.
func (o mutationOptions) check(items int) error {
	if o.hasIDs && len(o.ids) != items {
		return fmt.Errorf("the option ID has %d IDs for %d items; give one for each", len(o.ids), items)
	}
	return o.err
}

func (o mutationOptions) id(item int) string {
	if !o.hasIDs {
		return ""
	}
	return o.ids[item]
}
