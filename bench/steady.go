package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
)

const (
	// These two are all that differs from the defaults.
	steadyIDLifetime = 10 * time.Second
	steadyRetention  = 5 * time.Second

	steadyWriters = 2
	// steadyLead is how far the writers may be ahead of the worker.
	steadyLead = 20 * batchSize
)

type reminder struct {
	Number   int
	Customer string
}

func (reminder) EventType() string { return "Reminder" }

// A pipeline is a queue or a topic, as a program uses it.
type pipeline struct {
	write func([]reminder) []client.Mutation
	work  func(context.Context, func(context.Context, *client.Job[reminder]) error) error
	// held counts the items that the cluster still has.
	held func(context.Context) (uint64, error)
}

type steadyCase struct {
	name string
	open func(context.Context, *client.Client) (pipeline, error)
}

var steadyCases = []steadyCase{{"queue", openSteadyQueue}, {"topic", openSteadyTopic}}

func openSteadyQueue(_ context.Context, c *client.Client) (pipeline, error) {
	queue := client.NewQueue[reminder](c, "reminders")
	return pipeline{
		write: func(items []reminder) (mutations []client.Mutation) {
			for _, item := range items {
				mutations = append(mutations, queue.Enqueue(item))
			}
			return mutations
		},
		work: func(ctx context.Context, handle func(context.Context, *client.Job[reminder]) error) error {
			return queue.Work(ctx, handle)
		},
		held: func(ctx context.Context) (uint64, error) {
			info, err := queue.Info(ctx)
			return info.Ready + info.Scheduled + info.Leased + info.Dead, err
		},
	}, nil
}

func openSteadyTopic(ctx context.Context, c *client.Client) (pipeline, error) {
	topic := client.NewTopic[reminder](c, "reminders", reminder{})
	group := topic.Group("sender")
	return pipeline{
		write: func(items []reminder) []client.Mutation { return []client.Mutation{topic.PublishAll(items)} },
		work: func(ctx context.Context, handle func(context.Context, *client.Job[reminder]) error) error {
			return group.Work(ctx, handle)
		},
		held: func(ctx context.Context) (uint64, error) {
			head, err := topic.Head(ctx)
			return head.Revision + 1 - head.FirstRevision, err
		},
	}, errors.Join(topic.Configure(ctx, &commands.Settings{Retain: durationpb.New(steadyRetention)}), group.Create(ctx, client.GroupConfig{}))
}

func steadyCommand(s *settings) *cobra.Command {
	var items int
	cmd := s.alone("steady [CASE...]", "Measure the disk and memory that a queue, and a topic with a retention, keep for each item", func(ctx context.Context, args []string) error {
		cases, err := pick(steadyCases, func(c steadyCase) string { return c.name }, args)
		if err != nil {
			return err
		}
		if items < 1 || items%(10*batchSize) != 0 {
			return fmt.Errorf("--items must be a multiple of %d", 10*batchSize)
		}
		var failed failures
		s.servesPprof = true
		for _, each := range cases {
			failed.note(s.withCluster(ctx, each.name, nil, func(c *cluster) error { return each.run(ctx, c, items) }))
		}
		return failed.err()
	})
	cmd.Flags().IntVar(&items, "items", 2_000_000, "how many jobs, and how many events, to measure over")
	return cmd
}

// A churn is items that pass through a pipeline.
type churn struct {
	*cluster
	pipeline
	writer  *client.Client
	written atomic.Int64
	handled atomic.Int64
}

func (s steadyCase) run(ctx context.Context, c *cluster, items int) (err error) {
	ch := &churn{cluster: c}
	if ch.writer, err = client.Dial(ctx, client.Config{Addresses: c.GRPCAddrs(), Key: c.AdminKey, IDLifetime: steadyIDLifetime}); err != nil {
		return err
	}
	defer ch.writer.Close()
	if ch.pipeline, err = s.open(ctx, ch.writer); err != nil {
		return err
	}
	ctx, stop := inBackground(ctx, func(ctx context.Context) error {
		return ch.work(ctx, func(context.Context, *client.Job[reminder]) error {
			ch.handled.Add(1)
			return nil
		})
	})
	defer stop()
	if err := ch.measure(ctx, items); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// measure compares the cluster at rest after a warm-up, in which caches fill, and after the items.
func (ch *churn) measure(ctx context.Context, items int) error {
	if err := ch.pass(ctx, min(items, 1_000_000)); err != nil {
		return err
	}
	before, err := ch.rest(ctx)
	for tenth := 1; tenth <= 10 && err == nil; tenth++ {
		err = ch.passWatched(ctx, items/10, tenth)
	}
	if err != nil {
		return err
	}
	after, err := ch.rest(ctx)
	if err != nil {
		return err
	}
	return emit(struct {
		Case   string    `json:"case"`
		Items  int       `json:"items"`
		Before footprint `json:"bytes_before"`
		After  footprint `json:"bytes_after"`
		Disk   float64   `json:"store_bytes_per_item"`
		Memory float64   `json:"heap_bytes_per_item"`
	}{ch.name, items, before, after, round((after.Store - before.Store) / float64(items)), round((after.Heap - before.Heap) / float64(items))})
}

// pass returns once so many more items are written and handled.
func (ch *churn) pass(ctx context.Context, items int) error {
	err := inParallel(ctx, items/batchSize, steadyWriters, func(ctx context.Context, _ int) error {
		last := ch.written.Add(batchSize)
		if err := reach(ctx, &ch.handled, last-steadyLead); err != nil {
			return err
		}
		batch := make([]reminder, batchSize)
		for i := range batch {
			batch[i] = reminder{int(last) - i, newID()}
		}
		_, err := ch.writer.Commit(ctx, "", ch.write(batch)...)
		return err
	})
	if err != nil {
		return err
	}
	return reach(ctx, &ch.handled, ch.written.Load())
}

// passWatched also prints the most that any node used meanwhile.
func (ch *churn) passWatched(ctx context.Context, items, tenth int) error {
	var peak diskUse
	_, stop := inBackground(ctx, func(ctx context.Context) error {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			for _, n := range ch.Nodes {
				use, _ := diskUseOf(n) // The measurement at rest reports an error.
				peak = diskUse{max(peak.all, use.all), max(peak.state, use.state)}
			}
		}
		return nil
	})
	var passed speed
	heap, err := ch.peakHeap(ctx, func() (err error) {
		passed, err = ch.profiled(ctx, fmt.Sprint(ch.name, "-", tenth), func() (sample, error) {
			start := time.Now()
			err := ch.pass(ctx, items)
			return sample{items: items, elapsed: time.Since(start)}, err
		})
		return err
	})
	if stop(); err != nil {
		return err
	}
	return emit(struct {
		Case   string  `json:"case"`
		Items  int     `json:"items"`
		Rate   float64 `json:"items_per_s"`
		Store  float64 `json:"peak_store_mib"`
		Folder float64 `json:"peak_folder_mib"`
		Heap   float64 `json:"peak_heap_mib"`
	}{ch.name + "/running", tenth * items, passed.OpsPerS, round(peak.state / mebibyte), round(peak.all / mebibyte), heap})
}

// A footprint is in bytes, and of the node that has most. Heaps are without garbage.
type footprint struct {
	Store      float64 `json:"store"`
	Heap       float64 `json:"heap"`
	ClientHeap uint64  `json:"client_heap"`
}

// rest waits until all items are gone, and their commands' IDs have expired. It asks for no compaction.
func (ch *churn) rest(ctx context.Context) (f footprint, err error) {
	emptying, cancel := context.WithTimeout(ctx, ch.timeout())
	defer cancel()
	err = eventually(emptying, 100*time.Millisecond, func() error {
		held, err := ch.held(emptying)
		return expect(err, int(held), 0)
	})
	if err != nil {
		return f, err
	}
	time.Sleep(2 * steadyIDLifetime) // A receive's lasts longer, by twice its wait.
	if err := waitUntilStill(ctx, ch.cluster); err != nil {
		return f, err
	}
	for _, n := range ch.Nodes {
		use, err := diskUseOf(n)
		if err != nil {
			return f, err
		}
		f.Store = max(f.Store, use.state)
	}
	for _, addr := range ch.pprofAddrs {
		heap, err := liveHeap(ctx, addr)
		if err != nil {
			return f, err
		}
		f.Heap = max(f.Heap, heap)
	}
	var own runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&own)
	f.ClientHeap = own.HeapAlloc
	return f, nil
}

var allocatedBytes = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)

// liveHeap collects twice, since a sync.Pool outlasts the first time.
func liveHeap(ctx context.Context, pprofAddr string) (_ float64, err error) {
	var profile []byte
	for range 2 {
		if profile, err = localcluster.Fetch(ctx, keepAlive, "http://"+pprofAddr+"/debug/pprof/heap?gc=1&debug=1", "", nil); err != nil {
			return 0, err
		}
	}
	match := allocatedBytes.FindSubmatch(profile)
	if match == nil {
		return 0, errors.New("the heap profile has no HeapAlloc")
	}
	return strconv.ParseFloat(string(match[1]), 64)
}
