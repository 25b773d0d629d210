package client

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

// An Option refines a mutation. One that does not apply to it fails the commit, and is never ignored.
type Option func(*commands.Mutation) error

func misplaced(option, uses string) error {
	return fmt.Errorf("the option %s applies only to %s", option, uses)
}

// mutation finishes a mutation that belongs to the client's scope.
func (c *Client) mutation(wire *commands.Mutation, err error, options []Option) Mutation {
	for _, option := range options {
		if err == nil {
			err = option(wire)
		}
	}
	return Mutation{wire: wire, from: c, err: err}
}

// Expect fails the commit with RevisionConflict unless the document or stream is at this revision.
// Zero means that it does not exist.
func Expect(revision uint64) Option {
	return func(m *commands.Mutation) error {
		switch {
		case m.Append != nil:
			m.Append.ExpectedRevision = &revision
		case m.PutDocument != nil:
			m.PutDocument.ExpectedRevision = &revision
		case m.DeleteDocument != nil:
			m.DeleteDocument.ExpectedRevision = &revision
		case m.DeleteStream != nil:
			m.DeleteStream.ExpectedRevision = &revision
		default:
			return misplaced("Expect", "Append, Put and Delete")
		}
		return nil
	}
}

// Generation fails the commit with TokenInvalidated unless the stream is in this generation.
func Generation(generation uint64) Option {
	return func(m *commands.Mutation) error {
		switch {
		case m.Append != nil:
			m.Append.Generation = &generation
		case m.Publish != nil:
			m.Publish.Generation = &generation
		case m.Purge != nil:
			m.Purge.Log.Generation = &generation
		case m.Erase != nil:
			m.Erase.Log.Generation = &generation
		default:
			return misplaced("Generation", "Append, Publish, Purge and Erase")
		}
		return nil
	}
}

// SkipKnown leaves out events and messages whose IDs are known, instead of failing the commit.
func SkipKnown() Option {
	return func(m *commands.Mutation) error {
		switch {
		case m.Append != nil:
			m.Append.SkipKnown = true
		case m.Publish != nil:
			m.Publish.SkipKnown = true
		case m.Enqueue != nil:
			m.Enqueue.SkipKnown = true
		default:
			return misplaced("SkipKnown", "Append, Publish and Enqueue")
		}
		return nil
	}
}

// onItems makes an option that sets a field of a message, or of every event.
func onItems(name string, message func(*commands.Enqueue), event func(int, *commands.NewEvent)) Option {
	return func(m *commands.Mutation) error {
		switch {
		case m.Enqueue != nil:
			message(m.Enqueue)
		case m.Append == nil && m.Publish == nil:
			return misplaced(name, "Append, Publish and Enqueue")
		}
		for i, e := range m.Events() {
			event(i, e)
		}
		return nil
	}
}

// ID names a message, or each of a mutation's events in turn.
func ID(ids ...string) Option {
	set := onItems("ID", func(e *commands.Enqueue) { e.Id = ids[0] }, func(i int, e *commands.NewEvent) { e.Id = ids[i] })
	return func(m *commands.Mutation) error {
		if want := max(len(m.Events()), 1); len(ids) != want {
			return fmt.Errorf("the option ID has %d IDs for %d items; give one for each", len(ids), want)
		}
		return set(m)
	}
}

// Key makes the messages of a queue, or the events of a topic, that share it go out in order.
func Key(key string) Option {
	return onItems("Key", func(e *commands.Enqueue) { e.Key = key }, func(_ int, e *commands.NewEvent) { e.Key = key })
}

// Headers gives a message, or each event, headers. They must encode as a JSON object.
func Headers[T any](headers T) Option {
	encoded, err := encodeJSON(headers)
	if err != nil {
		return func(*commands.Mutation) error { return err }
	}
	if string(encoded) == "null" {
		encoded = nil
	}
	return onItems("Headers", func(e *commands.Enqueue) { e.Headers = encoded }, func(_ int, e *commands.NewEvent) { e.Headers = encoded })
}

// Occurred says when the events happened, by the caller's clock.
func Occurred(t time.Time) Option {
	return func(m *commands.Mutation) error {
		if m.Append == nil && m.Publish == nil {
			return misplaced("Occurred", "Append and Publish")
		}
		for _, e := range m.Events() {
			e.Occurred = timestamppb.New(t)
		}
		return nil
	}
}

func onMessage(name string, set func(*commands.Enqueue)) Option {
	return func(m *commands.Mutation) error {
		if m.Enqueue == nil {
			return misplaced(name, "Enqueue")
		}
		set(m.Enqueue)
		return nil
	}
}

// Delay holds a message back for this long.
func Delay(d time.Duration) Option {
	return onMessage("Delay", func(e *commands.Enqueue) { e.Delay = durationpb.New(d) })
}

// Due holds a message back until this time.
func Due(t time.Time) Option {
	return onMessage("Due", func(e *commands.Enqueue) { e.Due = timestamppb.New(t) })
}

// Expires makes a message dead if it is not finished by this time.
func Expires(t time.Time) Option {
	return onMessage("Expires", func(e *commands.Enqueue) { e.Expires = timestamppb.New(t) })
}
