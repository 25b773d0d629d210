package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/disk"
)

const (
	scaleCallers = 512
	mebibyte     = 1 << 20
)

func scaleCommand(s *settings) *cobra.Command {
	var events, streams, operateAt int
	cmd := s.alone("scale", "Load one cluster, and measure it at every tenth; time backup, restore, catch-up and restart", func(ctx context.Context, _ []string) error {
		if streams < scaleCallers || events < 10 {
			return fmt.Errorf("--streams must be at least %d, and --events at least 10", scaleCallers)
		}
		return s.withCluster(ctx, "scale", nil, func(c *cluster) error {
			g := growth{c, make(streamHeads, streams)}
			tenthToOperate := (10*cmp.Or(operateAt, events/2) + events - 1) / events
			for tenth := 1; tenth <= 10; tenth++ {
				err := g.grow(ctx, events/10)
				if err == nil && tenth == tenthToOperate {
					err = g.operate(ctx)
				}
				if err != nil {
					return err
				}
			}
			if err := g.readCold(ctx); err != nil {
				return err
			}
			return checkEvents(ctx, c.store(), g.written)
		})
	})
	cmd.Flags().IntVar(&events, "events", 20_000_000, "how many events to write, each in a command of its own")
	cmd.Flags().IntVar(&streams, "streams", streamCount, "how many streams they go to")
	cmd.Flags().IntVar(&operateAt, "operate-at", 0, "the size at which to back up, restore, replace and restart; above --events, never (default half of --events)")
	return cmd
}

// growth is a cluster that is being loaded.
type growth struct {
	*cluster
	written streamHeads
}

func (g growth) events() int {
	events, _ := g.written.total()
	return events
}

// writeWhile appends events, each with a random ID, for as long as more says.
func (g growth) writeWhile(ctx context.Context, more func() bool) (sample, error) {
	d := g.store().transport
	return drive(ctx, scaleCallers, forever, func(ctx context.Context, caller int) (int, error) {
		if !more() {
			return 0, errFinished
		}
		mutation := appendOf(g.written.next(caller, scaleCallers))
		mutation.Append.Events[0].Id = newID()
		return 1, d.commit(ctx, mutation)
	})
}

// readAnywhere reads stretches of events from random places in random streams, and then the same
// ones again. The second time, the system has their pages in its cache.
func (g growth) readAnywhere(ctx context.Context) (first, again sample, err error) {
	var reads []func() error
	first, err = drive(ctx, 1, g.duration, func(context.Context, int) (int, error) {
		stream := rand.IntN(len(g.written))
		length := min(g.written[stream], eventsPerStream)
		request := &commands.ReadStreamRequest{Log: logOf(stream), After: new(uint64(rand.IntN(g.written[stream] - length + 1))), Limit: eventsPerStream}
		read := func() error { return g.store().transport.readPage(ctx, request, length) }
		reads = append(reads, read)
		return 1, read()
	})
	if err != nil {
		return first, again, err
	}
	again, err = drive(ctx, 1, forever, func(context.Context, int) (int, error) {
		if len(reads) == 0 {
			return 0, errFinished
		}
		read := reads[0]
		reads = reads[1:]
		return 1, read()
	})
	return first, again, err
}

// readCold reads from nodes that have just started, with none of their files in the system's cache.
func (g growth) readCold(ctx context.Context) error {
	err := g.Stop(ctx)
	for _, n := range g.Nodes {
		err = errors.Join(err, files(n, func(path string, _ fs.FileInfo) {
			if file, err := os.Open(path); err == nil {
				disk.Uncache(file, 0, 0)
				_ = file.Close()
			}
		}))
	}
	if err == nil {
		err = g.Start(ctx)
	}
	if err == nil { // So that no read waits for a connection.
		_, err = client.Call(ctx, g.client, commands.OpGetClusterStatus, &commands.PlainRequest{})
	}
	if err != nil {
		return err
	}
	reads, _, err := g.readAnywhere(ctx)
	if err != nil {
		return err
	}
	return emit(struct {
		Case   string `json:"case"`
		Events int    `json:"events"`
		Read   speed  `json:"read"`
	}{"cold", g.events(), reads.speed()})
}

// peakHeap gives the largest heap, in MiB, that any node showed while do ran.
func (c *cluster) peakHeap(ctx context.Context, do func() error) (peak float64, err error) {
	var lastErr error
	_, stop := inBackground(ctx, func(watching context.Context) error {
		for ; watching.Err() == nil; time.Sleep(200 * time.Millisecond) {
			for _, n := range c.Nodes {
				var heap float64
				heap, lastErr = c.heap(ctx, n) // A node that is down has none.
				peak = max(peak, heap)
			}
		}
		return nil
	})
	err = do()
	if stop(); peak == 0 {
		err = cmp.Or(err, lastErr)
	}
	return round(peak / mebibyte), err
}

func (g growth) grow(ctx context.Context, events int) error {
	var begun atomic.Int64
	var writes sample
	before := g.bytesWritten(ctx, g.leader)
	heap, err := g.peakHeap(ctx, func() error {
		_, err := g.profiled(ctx, fmt.Sprint("scale-", g.events()+events), func() (_ sample, err error) {
			writes, err = g.writeWhile(ctx, func() bool { return begun.Add(1) <= int64(events) })
			return writes, err
		})
		return err
	})
	if err != nil {
		return err
	}
	written := g.bytesWritten(ctx, g.leader)
	reads, again, err := g.readAnywhere(ctx)
	use, diskErr := diskUseOf(g.leader)
	if err := errors.Join(err, diskErr); err != nil {
		return err
	}
	total := g.events()
	return emit(struct {
		Case         string  `json:"case"`
		Events       int     `json:"events"`
		Write        speed   `json:"write"`
		Stall        float64 `json:"longest_write_ms"`
		Read         speed   `json:"read"`
		Again        speed   `json:"read_again"`
		Heap         float64 `json:"peak_heap_mib"`
		Disk         float64 `json:"disk_bytes_per_event"`
		State        float64 `json:"state_bytes_per_event"`
		Written      float64 `json:"written_bytes_per_event,omitzero"`
		StateWritten float64 `json:"state_written_bytes_per_event,omitzero"`
	}{"grow", total, writes.speed(), millis(quantile(writes.latencies, 1)), reads.speed(), again.speed(), heap,
		round(use.all / float64(total)), round(use.state / float64(total)),
		round((written.all - before.all) / float64(events)), round((written.state - before.state) / float64(events))})
}

// An adminTask is the outcome of something that an operator does.
type adminTask struct {
	Case    string  `json:"case"`
	Events  int     `json:"events"`
	Seconds float64 `json:"seconds"`
	Rate    float64 `json:"payload_mb_per_s,omitzero"`
	Heap    float64 `json:"peak_heap_mib"`
	Writes  float64 `json:"writes_per_s,omitzero"`
	Stall   float64 `json:"longest_write_ms,omitzero"`
}

func (c *adminTask) time(do func() error) error {
	start := time.Now()
	err := do()
	c.Seconds = round(time.Since(start).Seconds())
	if c.Case != "restart" {
		c.Rate = round(float64(c.Events*len(template)) / 1e6 / c.Seconds)
	}
	return err
}

// underLoad times an admin task while the writers go on at full speed.
func (g growth) underLoad(ctx context.Context, name string, do func() error) (err error) {
	c := adminTask{Case: name, Events: g.events()}
	var done atomic.Bool
	var writes sample
	written := make(chan error)
	go func() {
		var err error
		writes, err = g.writeWhile(ctx, func() bool { return !done.Load() })
		written <- err
	}()
	c.Heap, err = g.peakHeap(ctx, func() error {
		defer done.Store(true)
		return c.time(do)
	})
	if err := errors.Join(err, <-written); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	c.Writes, c.Stall = writes.rate(), millis(quantile(writes.latencies, 1))
	return emit(c)
}

// atRest times an admin task while nobody writes.
func (g growth) atRest(ctx context.Context, name string, do func() error) (err error) {
	c := adminTask{Case: name, Events: g.events()}
	if c.Heap, err = g.peakHeap(ctx, func() error { return c.time(do) }); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return emit(c)
}

func (g growth) operate(ctx context.Context) error {
	node, err := g.follower(ctx)
	if err != nil {
		return err
	}
	backup, events := filepath.Join(g.dir, "backup"), 0
	defer os.Remove(backup)
	for _, timed := range []func(context.Context, string, func() error) error{g.atRest, g.underLoad} {
		events = g.events()
		err := timed(ctx, "backup", func() error {
			_, err := output(g.cli(ctx, "backup", "create", "--yes", backup))
			return err
		})
		if err == nil {
			err = node.Wipe()
		}
		if err == nil {
			err = timed(ctx, "catch-up", func() error { return g.Start(ctx) })
		}
		if err != nil {
			return err
		}
	}
	if err := g.restore(ctx, backup, events); err != nil {
		return err
	}
	// The kill must find writes that no checkpoint holds yet.
	until := time.Now().Add(g.duration)
	if _, err := g.writeWhile(ctx, func() bool { return time.Now().Before(until) }); err != nil {
		return err
	}
	node.Kill()
	return g.underLoad(ctx, "restart", func() error { return g.Start(ctx) })
}

var collection = regexp.MustCompile(`(?m)^gc .* \d+->(\d+)->\d+ MB`)

// tracedHeap gives the largest heap, in MiB, in the trace of a Go program's collector.
func tracedHeap(trace []byte) (peak float64) {
	for _, match := range collection.FindAllSubmatch(trace, -1) {
		heap, _ := strconv.ParseFloat(string(match[1]), 64)
		peak = max(peak, heap)
	}
	return peak
}

// restore is a process of its own, with no /metrics and no bearing on the cluster.
func (g growth) restore(ctx context.Context, backup string, events int) error {
	target := filepath.Join(g.dir, "restored")
	defer os.RemoveAll(target)
	var trace bytes.Buffer
	cmd := g.cli(ctx, "backup", "restore", backup, "--data", target)
	cmd.Env, cmd.Stderr = append(cmd.Env, "GODEBUG=gctrace=1"), &trace
	c := adminTask{Case: "restore", Events: events}
	if err := c.time(cmd.Run); err != nil {
		return fmt.Errorf("restore: %w: %s", err, trace.Bytes()[max(0, trace.Len()-600):])
	}
	c.Heap = tracedHeap(trace.Bytes())
	return emit(c)
}
