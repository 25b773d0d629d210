package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var natsServer = sync.OnceValues(func() (string, error) { return goTool("github.com/nats-io/nats-server/v2") })

const natsConfig = `
server_name: %q
listen: %q
jetstream {
  store_dir: %q
  limits { batch { max_inflight_per_stream: 10000, max_inflight_total: 10000 } }
  %s
}
cluster { name: bench, listen: %q, routes: ["nats://%s"] }
`

// Everything goes into one JetStream stream, since a batch is atomic only there.
const natsStream = "bench"

type natsStore struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
	leader string
	// For read, load gives each event a subject of its own. NATS then finds a stream's events in its
	// index, where it would otherwise search all that lies between them.
	indexed bool
	heads   []uint64                // The sequence of each stream's last event.
	inboxes chan *nats.Subscription // One for each caller that reads.
}

func startNATS(ctx context.Context, t *trial, synced bool) (eventStore, error) {
	addrs, err := freeAddrs(6)
	if err != nil {
		return nil, err
	}
	routes, durability := addrs[3:], ""
	if synced {
		durability = "sync_interval: always"
	}
	urls := map[string]string{}
	for i, addr := range addrs[:3] {
		name := fmt.Sprint("n", i+1)
		dir := filepath.Join(t.dir, name)
		urls[name] = "nats://" + addr
		config := fmt.Appendf(nil, natsConfig, name, addr, dir, durability, routes[i], strings.Join(routes, `", "nats://`))
		if err := os.WriteFile(dir+".conf", config, 0o600); err != nil {
			return nil, err
		}
		if err := t.spawn(name, exec.Command(t.peerBinary, "--config", dir+".conf"), syscall.SIGKILL); err != nil {
			return nil, err
		}
	}
	n := &natsStore{leader: "n1", indexed: t.workload == "read", heads: make([]uint64, streamCount), inboxes: make(chan *nats.Subscription, t.callers)}
	t.cleanup(func() { n.conn.Close() })
	if err := eventually(ctx, 50*time.Millisecond, func() error { return n.joinLeader(ctx, urls) }); err != nil {
		return nil, err
	}
	return n, nil
}

// joinLeader succeeds once the stream exists, is on all replicas, and the client is at its leader.
func (n *natsStore) joinLeader(ctx context.Context, urls map[string]string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	n.conn.Close()
	if n.conn, err = nats.Connect(urls[n.leader], nats.NoReconnect()); err != nil {
		return err
	}
	if n.js, err = jetstream.New(n.conn); err != nil {
		return err
	}
	n.stream, err = n.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: natsStream, Subjects: []string{"event.>", "document.*", "job"},
		Replicas: 3, AllowDirect: true, AllowAtomicPublish: true,
	})
	if err != nil {
		return err
	}
	info, err := n.stream.Info(ctx)
	if err != nil {
		return err
	}
	err = n.settled(info.Cluster)
	if info.Cluster.Leader != "" {
		n.leader = info.Cluster.Leader
	}
	return err
}

func (n *natsStore) settled(cluster *jetstream.ClusterInfo) error {
	if cluster.Leader != n.leader {
		return fmt.Errorf("%q leads, not %s", cluster.Leader, n.leader)
	}
	if len(cluster.Replicas) != 2 || !cluster.Replicas[0].Current || !cluster.Replicas[1].Current {
		return errors.New("a replica is behind")
	}
	return nil
}

// natsSubject puts each stream in one of the partitions that a group's workers divide.
func natsSubject(stream int) string {
	return "event." + strconv.Itoa(stream%workers) + "." + strconv.Itoa(stream)
}

func (n *natsStore) expecting(e event) *nats.Msg {
	return &nats.Msg{Subject: natsSubject(e.stream), Data: e.data(), Header: nats.Header{
		jetstream.MsgIDHeader:               {newID()},
		jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(n.heads[e.stream], 10)},
	}}
}

func (n *natsStore) publishEvent(ctx context.Context, e event, msg *nats.Msg) error {
	ack, err := n.js.PublishMsg(ctx, msg)
	if err == nil {
		n.heads[e.stream] = ack.Sequence
	}
	return err
}

func (n *natsStore) append(ctx context.Context, e event) error {
	return whileInFlight(func() error { return n.publishEvent(ctx, e, n.expecting(e)) })
}

func (n *natsStore) commit(ctx context.Context, e event) error {
	return whileInFlight(func() error { return n.sendBatch(ctx, e) })
}

// whileInFlight repeats a write that NATS refused because it still counts the subject's last
// message as on its way, which it can do for a moment after acknowledging that.
func whileInFlight(write func() error) error {
	for tries := 1; ; tries++ {
		err := write()
		refusal, ok := errors.AsType[*jetstream.APIError](err)
		if !ok || refusal.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequenceConstant || tries == 100 {
			return err
		}
	}
}

// sendBatch sends an atomic batch, and waits only for the reply to its last message.
func (n *natsStore) sendBatch(ctx context.Context, e event) error {
	last := n.expecting(e)
	batch := last.Header[jetstream.MsgIDHeader]
	for i, subject := range []string{"document." + strconv.Itoa(e.stream), "job"} {
		header := nats.Header{"Nats-Batch-Id": batch, "Nats-Batch-Sequence": {strconv.Itoa(i + 1)}}
		if err := n.conn.PublishMsg(&nats.Msg{Subject: subject, Data: last.Data, Header: header}); err != nil {
			return err
		}
	}
	last.Header["Nats-Batch-Id"] = batch
	last.Header.Set("Nats-Batch-Sequence", "3")
	last.Header.Set("Nats-Batch-Commit", "1")
	return n.publishEvent(ctx, e, last)
}

func (n *natsStore) committed(ctx context.Context) (documents, jobs int, err error) {
	info, err := n.stream.Info(ctx, jetstream.WithSubjectFilter(">"))
	if err != nil {
		return 0, 0, err
	}
	for subject := range info.State.Subjects {
		if strings.HasPrefix(subject, "document.") {
			documents++
		}
	}
	return documents, int(info.State.Subjects["job"]), nil
}

func (n *natsStore) load(ctx context.Context, events []event) error {
	acks := make([]jetstream.PubAckFuture, len(events))
	for i, e := range events {
		subject := natsSubject(e.stream)
		if n.indexed {
			subject += "." + strconv.Itoa(e.revision)
		}
		var err error
		acks[i], err = n.js.PublishAsync(subject, e.data(), jetstream.WithMsgID(newID()), jetstream.WithStallWait(time.Minute))
		if err != nil {
			return err
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// read is a batched direct get: one request, and no consumer to create.
func (n *natsStore) read(ctx context.Context, stream int, visit visitor) (err error) {
	var inbox *nats.Subscription
	select {
	case inbox = <-n.inboxes:
	default:
		if inbox, err = n.conn.SubscribeSync(n.conn.NewInbox()); err != nil {
			return err
		}
	}
	request := fmt.Appendf(nil, `{"multi_last":["%s.*"]}`, natsSubject(stream))
	if err := n.conn.PublishRequest("$JS.API.DIRECT.GET."+natsStream, inbox.Subject, request); err != nil {
		return err
	}
	for {
		msg, err := inbox.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		if len(msg.Data) == 0 { // A status ends the batch.
			n.inboxes <- inbox
			return nil
		}
		visit(msg.Data)
	}
}

// scan uses an ordered consumer, which is neither replicated nor acknowledged.
func (n *natsStore) scan(ctx context.Context, visit visitor) error {
	reader, err := n.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{FilterSubjects: []string{"event.>"}})
	if err != nil {
		return err
	}
	messages, err := reader.Messages(jetstream.PullMaxMessages(10 * batchSize))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for {
		msg, err := messages.Next()
		if err != nil {
			return err
		}
		visit(msg.Data())
		if natsCaughtUp(msg) {
			return nil
		}
	}
}

// natsCaughtUp reads the number of pending messages from the end of the reply subject.
func natsCaughtUp(msg jetstream.Msg) bool { return strings.HasSuffix(msg.Reply(), ".0") }

// natsConsumer is one durable consumer for a queue, or one for each partition of a group.
type natsConsumer struct {
	*natsStore
	parts    []jetstream.Consumer
	ackEvery int
}

func (n *natsStore) openQueue(ctx context.Context, _ bool) (queue, error) {
	c := &natsConsumer{natsStore: n, ackEvery: 1}
	return c, c.addPart(ctx, "job", jetstream.AckExplicitPolicy)
}

func (n *natsStore) openGroup(ctx context.Context) (consumer, error) {
	c := &natsConsumer{natsStore: n, ackEvery: batchSize}
	for part := range workers {
		if err := c.addPart(ctx, fmt.Sprintf("event.%d.*", part), jetstream.AckAllPolicy); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// addPart makes a replicated consumer and moves its leader to the stream's, which saves a hop.
func (c *natsConsumer) addPart(ctx context.Context, filter string, policy jetstream.AckPolicy) error {
	name := fmt.Sprint("part", len(c.parts))
	part, err := c.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: name, FilterSubject: filter, AckPolicy: policy, MaxAckPending: -1})
	if err != nil {
		return err
	}
	c.parts = append(c.parts, part)
	move := fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, c.leader)
	return eventually(ctx, 20*time.Millisecond, func() error {
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		info, err := part.Info(ctx)
		if err != nil {
			return err
		}
		if info.Cluster.Leader != c.leader {
			_, err = c.conn.RequestWithContext(ctx, "$JS.API.CONSUMER.LEADER.STEPDOWN."+natsStream+"."+name, move)
		}
		return errors.Join(err, c.settled(info.Cluster))
	})
}

func (c *natsConsumer) enqueue(ctx context.Context, e event) error {
	_, err := c.js.Publish(ctx, "job", e.data(), jetstream.WithMsgID(newID()))
	return err
}

// work pulls ahead of the handler, and does not wait for acknowledgements to be confirmed.
func (c *natsConsumer) work(ctx context.Context, handle visitor) error {
	return together(ctx, len(c.parts), func(ctx context.Context, i int) error {
		messages, err := c.parts[i].Messages(jetstream.PullMaxMessages(workers * batchSize / len(c.parts)))
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, messages.Stop)()
		for handled := 1; ; handled++ {
			msg, err := messages.Next()
			if err != nil {
				return err
			}
			handle(msg.Data())
			if handled%c.ackEvery == 0 || natsCaughtUp(msg) {
				if err := msg.Ack(); err != nil {
					return err
				}
			}
		}
	})
}

func (c *natsConsumer) unfinished(ctx context.Context) (left int, err error) {
	for _, part := range c.parts {
		info, err := part.Info(ctx)
		if err != nil {
			return 0, err
		}
		left += int(info.NumPending) + info.NumAckPending
	}
	return left, nil
}
