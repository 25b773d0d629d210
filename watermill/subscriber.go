package watermill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
)

// SubscriberConfig needs a ConsumerGroup.
type SubscriberConfig struct {
	// ConsumerGroup names the subscribers that share a topic's messages. Each group gets them all,
	// from the first that is retained. In keyload it is the group "CONSUMERGROUP/TOPIC".
	ConsumerGroup string
	// Concurrency is how many messages of one subscription, each with another key, can be
	// unacknowledged at once. Default: 1.
	Concurrency int
	// NackDelay is how long after a Nack the message comes again. Default: 1 s.
	NackDelay time.Duration
	// Lease is how long the messages of a subscriber that has died stay with it. Default: 30 s.
	Lease time.Duration
	// Logger receives warnings. Default: slog.Default.
	Logger *slog.Logger
}

// A Subscriber reads keyload's topics through groups.
type Subscriber struct {
	client *client.Client
	config SubscriberConfig
	open   context.Context
	close  context.CancelFunc

	mu            sync.Mutex // orders Subscribe and Close
	subscriptions sync.WaitGroup
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber subscribes in c's scope. Closing the subscriber leaves c open.
func NewSubscriber(c *client.Client, config SubscriberConfig) (*Subscriber, error) {
	switch {
	case config.ConsumerGroup == "":
		return nil, commands.Validation.Errorf("ConsumerGroup is required; give each service its own")
	case config.Concurrency < 0 || config.NackDelay < 0 || config.Lease < 0:
		return nil, commands.Validation.Errorf("Concurrency, NackDelay and Lease must not be negative")
	}
	config.Concurrency = max(config.Concurrency, 1)
	config.NackDelay = cmp.Or(config.NackDelay, time.Second)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	s := &Subscriber{client: c, config: config}
	s.open, s.close = context.WithCancel(context.Background())
	return s, nil
}

func (s *Subscriber) group(topic string) *client.Group[client.RawEvent] {
	return client.NewTopic[client.RawEvent](s.client, topic).Group(s.config.ConsumerGroup + "/" + topic)
}

// SubscribeInitialize creates the group. From then on, the topic keeps what the group has not read.
func (s *Subscriber) SubscribeInitialize(topic string) error { return s.create(s.open, topic) }

func (s *Subscriber) create(ctx context.Context, topic string) error {
	if s.open.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	// In Watermill a message comes again for ever, unless a middleware takes it out.
	if err := s.group(topic).Create(ctx, client.GroupConfig{Retry: &commands.Retry{MaxAttempts: new(uint32(0))}}); err != nil {
		return fmt.Errorf("create the group for %q: %w", topic, err)
	}
	return nil
}

// Subscribe delivers the topic's messages until ctx ends or the subscriber is closed. If the
// cluster refuses the subscription later, it logs why and closes the channel.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := s.create(ctx, topic); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, ErrClosed
	}
	out := make(chan *message.Message)
	s.subscriptions.Go(func() {
		defer close(out)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.open, cancel)()
		err := s.group(topic).Work(ctx, func(ctx context.Context, job *client.Job[client.RawEvent]) error {
			return s.deliver(ctx, job.Event, out)
		}, client.Concurrency(s.config.Concurrency), client.Lease(s.config.Lease), client.Grace(0), client.Logger(s.config.Logger))
		if err != nil {
			s.config.Logger.Error("a subscription has ended", "topic", topic, "error", err)
		}
	})
	return out, nil
}

var errNacked = errors.New("the subscriber nacked the message")

func (s *Subscriber) deliver(ctx context.Context, event *commands.Event, out chan<- *message.Message) error {
	if event.Erased {
		return nil
	}
	msg, err := toMessage(event)
	if err != nil {
		return client.Permanent(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	msg.SetContext(ctx)
	select {
	case out <- msg:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-ctx.Done():
	}
	// An ack counts even if it came together with the stop.
	select {
	case <-msg.Acked():
		return nil
	default:
		return client.RetryAfter(s.config.NackDelay, errNacked)
	}
}

// Close ends all subscriptions, once their acks are durable. Other messages go back to the group.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.subscriptions.Wait()
	return nil
}
