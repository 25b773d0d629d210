package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

// contrast times two operations in alternation, and prints how much more the second one costs.
func (c *cluster) contrast(ctx context.Context, name string, base, other operation) error {
	const rounds = 10
	ctx, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	settle()
	var samples [2]sample
	for round := range 1 + rounds {
		for turn := range 2 {
			side := (round + turn) % 2
			s, err := drive(ctx, 64, c.duration/rounds, []operation{base, other}[side])
			if err != nil {
				return err
			}
			if round > 0 { // The first warms up.
				samples[side] = samples[side].add(s)
			}
		}
	}
	return emit(struct {
		Case  string  `json:"case"`
		Cost  float64 `json:"cost"`
		Base  speed   `json:"base"`
		Other speed   `json:"other"`
	}{name, round(samples[0].rate() / samples[1].rate()), samples[0].speed(), samples[1].speed()})
}

type depthCase struct {
	name string
	run  func(ctx context.Context, c *cluster, rows int) error
}

var depthCases = []depthCase{
	{"last-page", lastPage},
	{"receive/scheduled", receivePast(fillScheduled)},
	{"receive/blocked", receivePast(fillBlocked)},
	{"receive/dead", receivePast(fillDead)},
	{"receive/priority", receivePast(fillLowPriority)},
	{"receive/partitions", receiveAcrossPartitions},
	{"receive/schedules", receiveBesideSchedules},
	{"shared-tick", sharedTick},
	{"idle", idleWorkers},
}

func depthCommand(s *settings) *cobra.Command {
	var rows int
	cmd := s.alone("depth [CASE...]", "Compare reads and receives past a million rows with those past none", func(ctx context.Context, args []string) error {
		cases, err := pick(depthCases, func(d depthCase) string { return d.name }, args)
		if err != nil {
			return err
		}
		var failed failures
		for _, d := range cases {
			failed.note(s.withCluster(ctx, d.name, nil, func(c *cluster) error { return d.run(ctx, c, max(rows, 100)) }))
		}
		return failed.err()
	})
	cmd.Flags().IntVar(&rows, "rows", 1_000_000, "how many events or rows lie in the way")
	return cmd
}

func lastPage(ctx context.Context, c *cluster, rows int) error {
	d := c.store().transport
	var reads [2]operation
	// The short stream comes first, so that it is on disk as the long one is.
	for stream, length := range []int{100, rows} {
		if err := d.commitAll(ctx, length, func(i int) *commands.Mutation { return appendOf(event{stream: stream, revision: i + 1}) }); err != nil {
			return err
		}
		reads[stream] = func(ctx context.Context, _ int) (int, error) {
			return 1, d.readPage(ctx, &commands.ReadStreamRequest{Log: logOf(stream), After: new(uint64(length - 100))}, 100)
		}
	}
	if err := waitUntilStill(ctx, c); err != nil {
		return err
	}
	return c.contrast(ctx, c.name, reads[0], reads[1])
}

const deepQueue = "deep"

// receivePast compares a queue that fill has filled with an empty one.
func receivePast(fill func(ctx context.Context, d transport, rows int) error) func(context.Context, *cluster, int) error {
	return func(ctx context.Context, c *cluster, rows int) error {
		d := c.store().transport
		if err := fill(ctx, d, rows); err != nil {
			return err
		}
		cycle := func(queue string) operation {
			return func(ctx context.Context, _ int) (int, error) { return 1, enqueueReceiveAck(ctx, d, queue) }
		}
		return c.contrast(ctx, c.name, cycle("shallow"), cycle(deepQueue))
	}
}

// rowsPerPartition makes the default million rows 10,000 partitions.
const rowsPerPartition = 100

// receiveAcrossPartitions compares a queue that has a job ready in each of many partitions with one in a single partition.
func receiveAcrossPartitions(ctx context.Context, c *cluster, rows int) error {
	d, partitions := c.store().transport, rows/rowsPerPartition
	commitIn := func(ctx context.Context, partition string, m *commands.Mutation) error {
		return send(ctx, d, commands.OpCommit, &commands.CommitRequest{Meta: &commands.Meta{CommandId: newID(), Partition: partition}, Mutations: []*commands.Mutation{m}})
	}
	if err := inParallel(ctx, partitions, 64, func(ctx context.Context, i int) error {
		return commitIn(ctx, fmt.Sprint("p", i), enqueueOf(deepQueue, payload))
	}); err != nil {
		return err
	}
	cycle := func(queue string, partitions int) operation {
		return func(ctx context.Context, _ int) (int, error) {
			if err := commitIn(ctx, fmt.Sprint("p", rand.IntN(partitions)), enqueueOf(queue, payload)); err != nil {
				return 0, err
			}
			reply, err := call(ctx, d, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: queue, Claiming: &commands.Claiming{AllPartitions: true}})
			if err := expect(err, len(reply.GetDeliveries()), 1); err != nil {
				return 0, err
			}
			return 1, commitIn(ctx, reply.Deliveries[0].Partition, ackOf(reply.Deliveries[0].Token))
		}
	}
	return c.contrast(ctx, c.name, cycle("shallow", 1), cycle(deepQueue, partitions))
}

func fillWith(ctx context.Context, d transport, rows int, key string, delay *durationpb.Duration) error {
	return d.commitAll(ctx, rows, func(int) *commands.Mutation {
		return &commands.Mutation{Enqueue: &commands.Enqueue{Queue: deepQueue, Data: payload, Key: key, Delay: delay}}
	})
}

func fillScheduled(ctx context.Context, d transport, rows int) error {
	return fillWith(ctx, d, rows, "", durationpb.New(24*time.Hour))
}

func fillLowPriority(ctx context.Context, d transport, rows int) error {
	return d.commitAll(ctx, rows, func(int) *commands.Mutation {
		return &commands.Mutation{Enqueue: &commands.Enqueue{Queue: deepQueue, Data: payload, Priority: -1}}
	})
}

// fillBlocked puts the rows behind a dead one of the same key.
func fillBlocked(ctx context.Context, d transport, rows int) error {
	if err := fillWith(ctx, d, 1+rows, "stuck", nil); err != nil {
		return err
	}
	return killRows(ctx, d, 1)
}

func fillDead(ctx context.Context, d transport, rows int) error {
	err := fillWith(ctx, d, rows, "", nil)
	for left := rows; left > 0 && err == nil; left -= batchSize {
		err = killRows(ctx, d, min(left, batchSize))
	}
	return err
}

func killRows(ctx context.Context, d transport, n int) error {
	reply, err := call(ctx, d, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: deepQueue, Claiming: &commands.Claiming{Max: uint32(n)}})
	if err := expect(err, len(reply.GetDeliveries()), n); err != nil {
		return err
	}
	return d.commitAll(ctx, n, func(i int) *commands.Mutation {
		return &commands.Mutation{Nack: &commands.Nack{Token: reply.Deliveries[i].Token, Final: true}}
	})
}

// changedFiles counts the files of all nodes that were written after the given time.
func changedFiles(c *cluster, after time.Time) (changed int, err error) {
	for _, n := range c.Nodes {
		err = errors.Join(err, files(n, func(_ string, info fs.FileInfo) {
			if info.ModTime().After(after) {
				changed++
			}
		}))
	}
	return changed, err
}

// waitUntilStill outlasts the checkpoint that a node takes once it is idle.
func waitUntilStill(ctx context.Context, c *cluster) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	return eventually(ctx, 100*time.Millisecond, func() error {
		changed, err := changedFiles(c, time.Now().Add(-12*time.Second))
		if changed > 0 {
			return errors.New("the nodes keep writing to their folders")
		}
		return err
	})
}

// idleWorkers has workers wait on an empty queue and an empty group, again and again.
func idleWorkers(ctx context.Context, c *cluster, _ int) error {
	d := c.store().transport
	if _, err := c.store().openGroup(ctx); err != nil {
		return err
	}
	position := func() (uint64, error) {
		status, err := call(ctx, d, commands.OpGetClusterStatus, &commands.PlainRequest{})
		return status.GetCut().GetPosition(), err
	}
	before, err := position()
	if err := errors.Join(err, waitUntilStill(ctx, c)); err != nil {
		return err
	}
	start, briefly := time.Now(), &commands.Claiming{Wait: durationpb.New(100 * time.Millisecond)}
	waits, err := drive(ctx, 64, c.duration, func(ctx context.Context, caller int) (int, error) {
		if caller%2 == 0 {
			return 1, send(ctx, d, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: emails, Claiming: briefly})
		}
		return 1, send(ctx, d, commands.OpReceiveGroup, &commands.GroupReceiveRequest{Group: projector, Claiming: briefly})
	})
	changed, filesErr := changedFiles(c, start)
	after, positionErr := position()
	if err := errors.Join(err, filesErr, positionErr); err != nil {
		return err
	}
	return emit(struct {
		Case     string `json:"case"`
		Receives int    `json:"receives"`
		Commands uint64 `json:"commands_stored"`
		Files    int    `json:"files_written"`
	}{c.name, waits.items, after - before, changed})
}
