package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/jepsen/disk"
)

const readerCount = 1000 // How many followers or groups.

// shapeScenarios go through the Go client, with inputs that nothing was tuned to.
func shapeScenarios() (scenarios []scenario) {
	for _, size := range []int{100, 1 << 10, 16 << 10, 128 << 10, 1 << 20} {
		callers := min(64, 8<<20/size)
		scenarios = append(scenarios,
			scenario{name: fmt.Sprint("append-bytes/", size), callers: callers, prepare: appending(1, size, streamCount)},
			scenario{name: fmt.Sprint("read-bytes/", size), callers: callers, prepare: readingSize(size)})
	}
	for _, events := range []int{1, 10, 100, 1000} {
		scenarios = append(scenarios, scenario{name: fmt.Sprint("events-a-command/", events), callers: 16, prepare: appending(events, len(template), streamCount)})
	}
	plain := appending(1, len(template), streamCount)
	return append(scenarios,
		scenario{name: "streams/hot", callers: 64, prepare: appending(1, len(template), 1)},
		scenario{name: "streams/cold", callers: 64, prepare: coldStreams},
		scenario{name: "partitions", callers: 64, prepare: manyPartitions},
		scenario{name: "followers/idle", callers: 64, prepare: idleFollowers},
		scenario{name: "followers/fan-out", callers: 1, prepare: fanOut},
		scenario{name: "groups/behind", callers: 64, prepare: groupsBehind},
		scenario{name: "groups/idle", callers: 64, prepare: idleGroups},
		scenario{name: "mixed/reads", callers: 64, prepare: mixed(readSeeded, appendSeeded)},
		scenario{name: "mixed/writes", callers: 64, prepare: mixed(appendSeeded, readSeeded)},
		scenario{name: "slow-disk/alone", callers: 1, prepare: plain, hook: slowDisk},
		scenario{name: "slow-disk/many", callers: 512, prepare: plain, hook: slowDisk})
}

// payloadOf gives a list of orders, padded to the size.
func payloadOf(size int) []byte {
	data := []byte("[")
	for i := 0; len(data)+len(template)+len(`,""]`) <= size; i++ {
		data = append(append(data, event{stream: i}.data()...), ',')
	}
	return fmt.Appendf(data, `"%s"]`, bytes.Repeat([]byte("x"), size-len(data)-len(`""]`)))
}

// appendRandom appends events that each have a random ID to a random stream.
func appendRandom(d transport, count int, data []byte, streams int) operation {
	return func(ctx context.Context, _ int) (int, error) {
		events := newEvents(count, data)
		for _, e := range events {
			e.Id = newID()
		}
		return count, d.commit(ctx, appendAny(orders, logOf(rand.IntN(streams)).Stream, events))
	}
}

func appending(count, size, streams int) func(context.Context, *cluster) (operation, error) {
	return func(_ context.Context, c *cluster) (operation, error) {
		return appendRandom(c.client.Do, count, payloadOf(size), streams), nil
	}
}

func readingSize(size int) func(context.Context, *cluster) (operation, error) {
	return func(ctx context.Context, c *cluster) (operation, error) {
		const streams = 64
		d, data := c.store().transport, payloadOf(size)
		read := func(ctx context.Context, _ int) (int, error) {
			return 1, d.readPage(ctx, &commands.ReadStreamRequest{Log: logOf(rand.IntN(streams))}, 1)
		}
		return read, inParallel(ctx, streams, 4, func(ctx context.Context, stream int) error {
			return d.commit(ctx, appendAny(orders, logOf(stream).Stream, newEvents(1, data)))
		})
	}
}

func coldStreams(ctx context.Context, c *cluster) (operation, error) {
	const streams = 1_000_000
	d := c.store().transport
	return appendRandom(d, 1, payload, streams), d.commitAll(ctx, streams, func(i int) *commands.Mutation {
		return appendOf(event{stream: i, revision: 1})
	})
}

func manyPartitions(ctx context.Context, c *cluster) (operation, error) {
	const partitions = 10_000
	write := func(ctx context.Context, partition int) error {
		return transport(c.client.Partition(strconv.Itoa(partition)).Do).commit(ctx, appendAny(orders, "order", newEvents(1, payload)))
	}
	op := func(ctx context.Context, _ int) (int, error) { return 1, write(ctx, rand.IntN(partitions)) }
	return op, inParallel(ctx, partitions, 64, write)
}

// beside runs n copies of work until the trial ends. If one ends sooner, op fails from then on.
func (c *cluster) beside(ctx context.Context, n int, work func(ctx context.Context, i int) error, op operation) operation {
	background, stop := inBackground(ctx, func(ctx context.Context) error { return together(ctx, n, work) })
	c.cleanup(stop)
	return func(ctx context.Context, caller int) (int, error) {
		if background.Err() != nil {
			return 0, context.Cause(background)
		}
		return op(ctx, caller)
	}
}

// following starts many followers of the topics named, and waits until each has the topic's
// first event. It counts what they get.
func following(ctx context.Context, c *cluster, topic func(i int) string, got *atomic.Int64, op operation) (operation, error) {
	follow := func(ctx context.Context, i int) error {
		for page, err := range c.client.Follow(ctx, &commands.ReadEventsRequest{Topics: []string{topic(i)}}) {
			if err != nil {
				return err
			}
			got.Add(int64(len(page.Events)))
		}
		return ctx.Err()
	}
	return c.beside(ctx, readerCount, follow, op), reach(ctx, got, readerCount)
}

// idleFollowers times appends that concern none of the followers.
func idleFollowers(ctx context.Context, c *cluster) (operation, error) {
	d := c.store().transport
	if err := d.commitAll(ctx, readerCount, func(i int) *commands.Mutation { return publishOf(ownName(i)) }); err != nil {
		return nil, err
	}
	return following(ctx, c, ownName, new(atomic.Int64), appendRandom(d, 1, payload, streamCount))
}

// fanOut times an event until every follower has it.
func fanOut(ctx context.Context, c *cluster) (operation, error) {
	d := c.store().transport
	if err := d.commit(ctx, publishOf("news")); err != nil {
		return nil, err
	}
	var got, more atomic.Int64
	return following(ctx, c, func(int) string { return "news" }, &got, func(ctx context.Context, _ int) (int, error) {
		if err := d.commit(ctx, publishOf("news")); err != nil {
			return 0, err
		}
		return 1, reach(ctx, &got, readerCount*(1+more.Add(1)))
	})
}

// groupsBehind times appends that all of the groups have yet to receive.
func groupsBehind(ctx context.Context, c *cluster) (operation, error) {
	d := c.store().transport
	return appendRandom(d, 1, payload, streamCount), inParallel(ctx, readerCount, 64, func(ctx context.Context, i int) error {
		return d.createGroup(ctx, ownName(i), &commands.GroupSource{Set: orders})
	})
}

// idleGroups times appends while each group has a worker that waits for something else.
func idleGroups(ctx context.Context, c *cluster) (operation, error) {
	d := c.store().transport
	err := inParallel(ctx, readerCount, 64, func(ctx context.Context, i int) error {
		return d.createGroup(ctx, ownName(i), &commands.GroupSource{Topic: ownName(i)})
	})
	return c.beside(ctx, readerCount, repeatedly(func(ctx context.Context, i int) (int, error) {
		claiming := &commands.Claiming{Max: batchSize, Wait: durationpb.New(time.Minute)}
		return 0, send(ctx, d, commands.OpReceiveGroup, &commands.GroupReceiveRequest{Group: ownName(i), Claiming: claiming})
	}), appendRandom(d, 1, payload, streamCount)), err
}

func repeatedly(op operation) func(context.Context, int) error {
	return func(ctx context.Context, caller int) (err error) {
		for err == nil {
			_, err = op(ctx, caller)
		}
		return err
	}
}

// mixed times one kind of operation while as many callers do another.
func mixed(timed, other kind) func(context.Context, *cluster) (operation, error) {
	return func(ctx context.Context, c *cluster) (operation, error) {
		if err := seedStreams(ctx, c); err != nil {
			return nil, err
		}
		return c.beside(ctx, c.callers, repeatedly(other.through(c.client.Do)), timed.through(c.client.Do)), nil
	}
}

// slowDisk makes each of a node's syncs take 2 ms.
func slowDisk(n *localcluster.Node) error {
	if !disk.Supported {
		return errors.New("a slow disk needs Linux")
	}
	if err := os.MkdirAll(n.DataDir, 0o700); err != nil {
		return err
	}
	slow, err := disk.New(n.DataDir)
	if err != nil {
		return err
	}
	slow.Set(disk.Health{SyncDelay: 2 * time.Millisecond})
	return slow.Attach()
}
