package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/commands"
)

// A scenario prepares a new cluster, and gives the operation to time on it.
type scenario struct {
	name    string
	callers int
	prepare func(ctx context.Context, c *cluster) (operation, error)
	hook    nodeHook
}

func widthCommand(s *settings) *cobra.Command {
	const short = "Time each kind of operation through each interface, and inputs of many shapes"
	var callers uint16
	cmd := s.alone("width [CASE...]", short, func(ctx context.Context, args []string) error {
		scenarios, err := pick(slices.Concat(interfaceScenarios(), shapeScenarios()), func(p scenario) string { return p.name }, args)
		if err != nil {
			return err
		}
		var failed failures
		for _, p := range scenarios {
			if callers > 0 {
				p.callers = min(int(callers), streamCount)
			}
			if failed.note(p.run(ctx, s)); ctx.Err() != nil {
				break
			}
		}
		return failed.err()
	})
	cmd.Long = short + ".\nA case is named whole, as in append/http, or by either half."
	cmd.Flags().Uint16Var(&callers, "callers", 0, "how many callers, instead of each case's own number")
	return cmd
}

func (p scenario) run(ctx context.Context, s *settings) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	return s.withCluster(ctx, p.name, p.hook, func(c *cluster) error {
		c.callers = p.callers
		op, err := p.prepare(ctx, c)
		if err != nil {
			return err
		}
		measured, err := c.measure(ctx, op)
		if err != nil {
			return err
		}
		return emit(struct {
			Case    string `json:"case"`
			Callers int    `json:"callers"`
			speed
		}{p.name, p.callers, measured})
	})
}

// interfaceScenarios sends each kind of operation through each transport.
func interfaceScenarios() (scenarios []scenario) {
	for _, kind := range kinds {
		for _, way := range transports {
			callers := 64
			if way.name == "cli" {
				callers = 1
			}
			scenarios = append(scenarios, scenario{name: kind.name + "/" + way.name, callers: callers, prepare: func(ctx context.Context, c *cluster) (operation, error) {
				if err := seed(ctx, c); err != nil {
					return nil, err
				}
				d, err := way.open(ctx, c)
				return kind.do.through(d), err
			}})
		}
	}
	return scenarios
}

const seededStreams = 1000

var payload = event{}.data()

// ownName names the topic, queue, group and feed that only one caller uses.
func ownName(caller int) string { return "own-" + strconv.Itoa(caller) }

func anySeeded() int { return rand.IntN(seededStreams) }

func appendAny(set, stream string, events []*commands.NewEvent) *commands.Mutation {
	return &commands.Mutation{Append: &commands.Append{Set: set, Stream: stream, Events: events}}
}

func publishOf(topic string) *commands.Mutation {
	return &commands.Mutation{Publish: &commands.Publish{Topic: topic, Events: newEvents(1, payload)}}
}

func putOf(stream int) *commands.Mutation {
	return &commands.Mutation{PutDocument: &commands.PutDocument{Collection: orders, Id: logOf(stream).Stream, Data: payload}}
}

func seedStreams(ctx context.Context, c *cluster) error {
	return c.store().load(ctx, make(streamHeads, seededStreams).fill(eventsPerStream))
}

// seed gives every kind of operation something to work on.
func seed(ctx context.Context, c *cluster) error {
	d := c.store().transport
	if err := seedStreams(ctx, c); err != nil {
		return err
	}
	if err := d.commitAll(ctx, seededStreams, putOf); err != nil {
		return err
	}
	return together(ctx, c.callers, func(ctx context.Context, caller int) error {
		own := ownName(caller)
		if err := d.createGroup(ctx, own, &commands.GroupSource{Topic: own}); err != nil {
			return err
		}
		return send(ctx, d, commands.OpOpenEventFeed, &commands.OpenFeedRequest{
			Meta: &commands.Meta{CommandId: own}, Feed: own, Sources: []*commands.Source{{Topic: own}},
		})
	})
}

func (d transport) readPage(ctx context.Context, request *commands.ReadStreamRequest, want int) error {
	page, err := call(ctx, d, commands.OpReadStream, request)
	return expect(err, len(page.GetEvents()), want)
}

func (d transport) receiveOne(ctx context.Context, queue string) (token string, err error) {
	reply, err := call(ctx, d, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: queue})
	if err := expect(err, len(reply.GetDeliveries()), 1); err != nil {
		return "", err
	}
	return reply.Deliveries[0].Token, nil
}

func appendSeeded(ctx context.Context, d transport, _ string) error {
	return d.commit(ctx, appendAny(orders, logOf(anySeeded()).Stream, newEvents(1, payload)))
}

func commitSeeded(ctx context.Context, d transport, _ string) error {
	stream := anySeeded()
	return d.commit(ctx, putOf(stream), appendAny(orders, logOf(stream).Stream, newEvents(1, payload)), enqueueOf(emails, payload))
}

func readSeeded(ctx context.Context, d transport, _ string) error {
	return d.readPage(ctx, &commands.ReadStreamRequest{Log: logOf(anySeeded()), Limit: eventsPerStream}, eventsPerStream)
}

// enqueueReceiveAck takes one message through a queue that nobody else uses.
func enqueueReceiveAck(ctx context.Context, d transport, own string) error {
	if err := d.commit(ctx, enqueueOf(own, payload)); err != nil {
		return err
	}
	token, err := d.receiveOne(ctx, own)
	if err != nil {
		return err
	}
	return d.commit(ctx, ackOf(token))
}

// A kind of operation is given a transport, and the name of its caller's own resources.
type kind func(ctx context.Context, d transport, own string) error

var kinds = []struct {
	name string
	do   kind
}{
	{"append", appendSeeded},
	{"publish", func(ctx context.Context, d transport, own string) error { return d.commit(ctx, publishOf(own)) }},
	{"put-document", func(ctx context.Context, d transport, _ string) error { return d.commit(ctx, putOf(anySeeded())) }},
	{"commit", commitSeeded},
	{"read-stream", readSeeded},
	{"replay", func(ctx context.Context, d transport, _ string) error {
		replay, err := call(ctx, d, commands.OpReplayStream, &commands.ReplayRequest{Set: orders, Stream: logOf(anySeeded()).Stream, Reducer: "total"})
		return expect(err, len(replay.GetEvents()), eventsPerStream)
	}},
	{"read-events", func(ctx context.Context, d transport, _ string) error {
		page, err := call(ctx, d, commands.OpReadEvents, &commands.ReadEventsRequest{After: uint64(anySeeded())})
		return expect(err, len(page.GetEvents()), 100)
	}},
	{"list-streams", func(ctx context.Context, d transport, _ string) error {
		page, err := call(ctx, d, commands.OpListStreams, &commands.ListStreamsRequest{Set: orders})
		return expect(err, len(page.GetStreams()), 100)
	}},
	{"get-document", func(ctx context.Context, d transport, _ string) error {
		return send(ctx, d, commands.OpGetDocument, &commands.GetDocumentRequest{Collection: orders, Id: logOf(anySeeded()).Stream})
	}},
	{"list-documents", func(ctx context.Context, d transport, _ string) error {
		page, err := call(ctx, d, commands.OpListDocuments, &commands.ListDocumentsRequest{Collection: orders})
		return expect(err, len(page.GetDocuments()), 100)
	}},
	{"get-receipt", func(ctx context.Context, d transport, own string) error {
		return send(ctx, d, commands.OpGetReceipt, &commands.PlainRequest{Meta: &commands.Meta{CommandId: own}})
	}},
	{"status", func(ctx context.Context, d transport, _ string) error {
		return send(ctx, d, commands.OpGetClusterStatus, &commands.PlainRequest{})
	}},
	{"queue-cycle", enqueueReceiveAck},
	{"group-cycle", func(ctx context.Context, d transport, own string) error {
		if err := d.commit(ctx, publishOf(own)); err != nil {
			return err
		}
		reply, err := call(ctx, d, commands.OpReceiveGroup, &commands.GroupReceiveRequest{Group: own})
		if err := expect(err, len(reply.GetDeliveries()), 1); err != nil {
			return err
		}
		return d.commit(ctx, ackOf(reply.Deliveries[0].Token))
	}},
	{"feed-cycle", func(ctx context.Context, d transport, own string) error {
		if err := d.commit(ctx, publishOf(own)); err != nil {
			return err
		}
		offer, err := call(ctx, d, commands.OpOfferEventFeed, &commands.OfferRequest{Feed: own})
		if err := expect(err, len(offer.GetEvents()), 1); err != nil {
			return err
		}
		return send(ctx, d, commands.OpAckEventFeed, &commands.AckFeedRequest{Feed: own, Token: offer.Token})
	}},
}

// through makes an operation of a kind and a transport.
func (k kind) through(d transport) operation {
	return func(ctx context.Context, caller int) (int, error) { return 1, k(ctx, d, ownName(caller)) }
}
