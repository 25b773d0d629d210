package watermill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// ErrClosed is the error of a Publisher or Subscriber that was closed.
var ErrClosed = errors.New("the publisher or subscriber is closed")

const defaultTimeout = 30 * time.Second

// PublisherConfig can be left empty.
type PublisherConfig struct {
	// Key says which messages must stay in order: those with the same key. An empty key is in
	// order with nothing. Default: all of a topic's messages share one key.
	Key func(topic string, msg *message.Message) string
	// Timeout bounds each commit, while the client tries node after node. Default: 30 s.
	Timeout time.Duration
}

// A Publisher writes messages to keyload's topics.
type Publisher struct {
	client *client.Client
	config PublisherConfig

	mu     sync.RWMutex // read-locked by each Publish
	closed bool
}

var _ message.Publisher = (*Publisher)(nil)

// NewPublisher publishes in c's scope. Closing the publisher leaves c open.
func NewPublisher(c *client.Client, config PublisherConfig) *Publisher {
	if config.Key == nil {
		config.Key = func(string, *message.Message) string { return "watermill" }
	}
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	return &Publisher{client: c, config: config}
}

// Publish returns once the messages are durable. As many as fit one command are published
// atomically; more take several commands, in order.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		return ErrClosed
	}
	events, err := p.events(topic, messages)
	if err != nil {
		return err
	}
	for from := 0; from < len(events); {
		to := from + fitting(events[from:])
		ctx, cancel := context.WithTimeout(messages[from].Context(), p.config.Timeout)
		_, err := p.client.Commit(ctx, "", publish(topic, events[from:to]))
		cancel()
		if err != nil {
			return fmt.Errorf("publish to %q, after %d of %d messages: %w", topic, from, len(events), err)
		}
		from = to
	}
	return nil
}

// Mutation publishes messages as part of the caller's own commit, so that they go out if and only
// if the rest of it happens.
func (p *Publisher) Mutation(topic string, messages ...*message.Message) (client.Mutation, error) {
	events, err := p.events(topic, messages)
	return publish(topic, events), err
}

func publish(topic string, events []*commands.NewEvent) client.Mutation {
	return client.Raw(&commands.Mutation{Publish: &commands.Publish{Topic: topic, Events: events}})
}

func (p *Publisher) events(topic string, messages []*message.Message) ([]*commands.NewEvent, error) {
	events := make([]*commands.NewEvent, len(messages))
	for i, msg := range messages {
		var err error
		if events[i], err = toEvent(msg, p.config.Key(topic, msg)); err != nil {
			return nil, fmt.Errorf("message %d: %w", i, err)
		}
	}
	return events, nil
}

// fitting counts the first events that one command can hold. It leaves 64 KiB for their envelopes.
func fitting(events []*commands.NewEvent) int {
	size := 0
	for i, event := range events {
		if size += event.SizeVT(); i == commands.MaxEvents || i > 0 && size > commands.MaxCommandBytes-64<<10 {
			return i
		}
	}
	return len(events)
}

// Close waits for the publishes that are under way.
func (p *Publisher) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	return nil
}
