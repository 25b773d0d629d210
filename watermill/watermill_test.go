package watermill_test

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/watermill"
)

func pubSub(t *testing.T, c *client.Client, group string) (*watermill.Publisher, *watermill.Subscriber) {
	sub, err := watermill.NewSubscriber(c, watermill.SubscriberConfig{ConsumerGroup: group, NackDelay: time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { sub.Close() })
	return watermill.NewPublisher(c, watermill.PublisherConfig{}), sub
}

func TestWatermillSuite(t *testing.T) {
	c := keyloadtest.StartCluster(t, 3).Client()
	inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) { return pubSub(t, c, group) }
	tests.TestPubSub(t,
		tests.Features{Persistent: true, ConsumerGroups: true, GuaranteedOrder: true},
		func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, "test") },
		inGroup)
}

func receive(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	select {
	case msg := <-messages:
		msg.Ack()
		return msg
	case <-time.After(time.Minute):
		t.Fatal("no message came")
		return nil
	}
}

func TestMessagesComeBackExactly(t *testing.T) {
	pub, sub := pubSub(t, keyloadtest.Start(t), "g")
	var sent []*message.Message
	payloads := []string{"", "null", `{"b":1.10,"a":"<\u00e9>"}`, `{ "a": 1 }`, `{"a":1,"a":2}`, "plain \x00 text", "\xff\xfe", `"a string"`, strings.Repeat("[", 70) + strings.Repeat("]", 70)}
	payloads = append(payloads, " 1\n", "{\r\n\t\"a. \\\"b\\\\\": [ -1.5E+3, true , {}, \"é , \" ]\n}\n")
	for i := range 10 {
		payloads = append(payloads, strings.Repeat(string(rune('a'+i)), 1_000_000))
	}
	for _, payload := range payloads {
		msg := message.NewMessage("the same", []byte(payload))
		msg.Metadata = message.Metadata{"é": `"quoted"`, "empty": ""}
		sent = append(sent, msg)
	}
	sent = append(sent, message.NewMessage("", []byte("1")))
	for range commands.MaxEvents + 1 {
		sent = append(sent, message.NewMessage("many", []byte("2")))
	}
	if err := pub.Publish("t", sent...); err != nil {
		t.Fatal(err)
	}
	messages, err := sub.Subscribe(t.Context(), "t")
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range sent {
		if got := receive(t, messages); got.UUID != want.UUID || !bytes.Equal(got.Payload, want.Payload) || !maps.Equal(got.Metadata, want.Metadata) {
			t.Fatalf("message %d came back as %q %v %.40q", i, got.UUID, got.Metadata, got.Payload)
		}
	}
}

func TestSharesTopicsAndCommitsWithTheClient(t *testing.T) {
	c := keyloadtest.Start(t)
	pub, sub := pubSub(t, c, "g")
	topic, orders := client.NewTopic[client.RawEvent](c, "t"), client.NewCollection[int](c, "orders")
	mutation, err := pub.Mutation("t", message.NewMessage("m1", []byte(`{"n":1}`)))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.Commit(t.Context(), "", mutation, orders.Put("o", 1, client.Expect(7))); !errors.Is(err, commands.RevisionConflict) {
		t.Fatalf("got %v", err)
	}
	_, err = c.Commit(t.Context(), "",
		topic.Publish(client.RawEvent{Type: "Secret", JSON: []byte(`0`)}, client.Key("watermill")), topic.Erase(1, 1),
		topic.Publish(client.RawEvent{Type: "Paid", JSON: []byte(`{"n":2}`)}, client.ID("e2"), client.Key("watermill"), client.Headers(map[string]any{"n": 5, "s": "x"})),
		mutation)
	if err != nil {
		t.Fatal(err)
	}
	messages, err := sub.Subscribe(t.Context(), "t")
	if err != nil {
		t.Fatal(err)
	}
	if got := receive(t, messages); got.UUID != "e2" || string(got.Payload) != `{"n":2}` || !maps.Equal(got.Metadata, message.Metadata{"n": "5", "s": "x", "keyload_type": "Paid"}) {
		t.Fatalf("got %q %v %s", got.UUID, got.Metadata, got.Payload)
	}
	if got := receive(t, messages); got.UUID != "m1" {
		t.Fatalf("got %q", got.UUID)
	}
}

func TestProtectedFieldsAreHiddenInIndentedPayloads(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	admin, ctx := cluster.Client(), t.Context()
	_, err := client.Call(ctx, admin, commands.OpPutResource, &commands.PutResourceRequest{Kind: "topic", Name: "t", Settings: &commands.Settings{Protected: []string{"/data/email"}}})
	if err != nil {
		t.Fatal(err)
	}
	_, err = client.Call(ctx, admin, commands.OpPutPrincipal, &commands.PutPrincipalRequest{Name: "p", Grants: []*commands.Grant{{Kind: "topic", Resource: "t", Permissions: []string{"read", "write", "consume"}}}})
	if err != nil {
		t.Fatal(err)
	}
	key, err := client.Call(ctx, admin, commands.OpCreateKey, &commands.CreateKeyRequest{Principal: "p"})
	if err != nil {
		t.Fatal(err)
	}
	pub, sub := pubSub(t, cluster.Connect(client.Config{Key: key.Key}), "g")
	if err := pub.Publish("t", message.NewMessage("1", []byte(`{"email": "ada@example.com", "n": 1}`+"\n"))); err != nil {
		t.Fatal(err)
	}
	messages, err := sub.Subscribe(ctx, "t")
	if err != nil {
		t.Fatal(err)
	}
	if got := receive(t, messages); string(got.Payload) != `{"n":1}` || got.Metadata.Get(watermill.RedactedMetadata) != "true" {
		t.Fatalf("got %v %s", got.Metadata, got.Payload)
	}
}

func TestRefusesWhatWouldNotComeBack(t *testing.T) {
	pub, _ := pubSub(t, keyloadtest.Start(t), "g")
	for _, metadata := range []message.Metadata{{"a": "\xff"}, {"_keyload_encoding": "base64"}} {
		msg := message.NewMessage("1", nil)
		msg.Metadata = metadata
		if err := pub.Publish("t", msg); !errors.Is(err, commands.Validation) {
			t.Errorf("%q: got %v", metadata, err)
		}
	}
}

// The calls are those of the first release's manual, which must keep working.
func TestProgramOfTheFirstManual(t *testing.T) {
	c, ctx := keyloadtest.Start(t), t.Context()
	publisher := watermill.NewPublisher(c, watermill.PublisherConfig{})
	subscriber, err := watermill.NewSubscriber(c, watermill.SubscriberConfig{ConsumerGroup: "billing"})
	if err != nil {
		t.Fatal(err)
	}
	defer subscriber.Close()
	announce, err := publisher.Mutation("orders", message.NewMessage("1", []byte("placed")))
	if err != nil {
		t.Fatal(err)
	}
	if _, err = c.Commit(ctx, "request-1", client.NewCollection[int](c, "orders").Put("order-1", 42), announce); err != nil {
		t.Fatal(err)
	}
	messages, err := subscriber.Subscribe(ctx, "orders")
	if err != nil {
		t.Fatal(err)
	}
	if got := string(receive(t, messages).Payload); got != "placed" {
		t.Errorf("got %q", got)
	}
}
