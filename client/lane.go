package client

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
)

const (
	// firstWait is how long a receive waits until a reply has shown the lease.
	firstWait = time.Second
	// pausedRetry is how often a paused group or cluster is asked again.
	pausedRetry = time.Second
	// discoverEvery is how often AllPartitions looks for new partitions.
	discoverEvery = time.Second
	// stretchMargin lets a stretched lease outlast a renewal that is slower than the receives were.
	stretchMargin = time.Second
)

// A lane is a worker's dealings with one partition.
type lane struct {
	worker *worker
	client *Client
	held   int // guarded by the worker's lock

	// These belong to feed.
	lastTook  time.Duration // by the latest receive that brought jobs
	stretched time.Duration // the lease to ask for, while the usual one is too short

	mu       sync.Mutex
	backlog  []settlement
	flushing bool
}

func (w *worker) openLane(c *Client) {
	w.lanes.Go((&lane{worker: w, client: c}).feed)
}

// discover opens a lane for each partition, as they appear.
func (w *worker) discover(c *Client) {
	known := map[string]bool{}
	for {
		pages := Pages(w.taking, c, commands.OpListPartitions, &commands.ListRequest{Paging: &commands.Paging{Limit: commands.MaxPageItems}})
		for p, err := range Items(pages, (*commands.PartitionList).GetPartitions) {
			if err != nil {
				w.endure(c, err)
			} else if !known[p.Partition] {
				known[p.Partition] = true
				w.openLane(c.Partition(p.Partition))
			}
		}
		// Many partitions take longer to list, and so are listed less often.
		pause := discoverEvery * time.Duration(1+len(known)/commands.MaxPageItems)
		if w.untilIdle || c.router.wait(w.taking, pause, nil) != nil && w.taking.Err() != nil {
			return
		}
	}
}

// endure sits out a pause of the group or the cluster, and stops the worker over any other error.
func (w *worker) endure(c *Client, err error) {
	paused := errors.Is(err, commands.DispatchPaused) || errors.Is(err, commands.RecoveryRequired)
	switch {
	case w.taking.Err() != nil:
	case paused && !w.untilIdle:
		_ = c.router.wait(w.taking, pausedRetry, nil) // The next call meets the same error.
	default:
		w.fail(err)
	}
}

// feed keeps the worker supplied, with one receive at a time.
func (l *lane) feed() {
	w := l.worker
	for lease, empty := w.lease, false; w.taking.Err() == nil; {
		held := l.holds()
		h, err := l.receive(lease, empty)
		if h.lease > 0 && l.stretched == 0 {
			lease = h.lease
		}
		if len(h.claims) > 0 {
			l.stretch(lease, time.Since(h.since))
		}
		empty = len(h.claims) == 0 && !h.more
		switch {
		case err != nil:
			w.endure(l.client, err)
		case empty && w.untilIdle && held == 0:
			return
		case empty && w.untilIdle:
			l.awaitFewerThan(held)
		}
	}
}

// stretch asks for longer leases while receives take over a third of the usual one. Jobs would
// otherwise come too late to be started or renewed, and be released for ever. One slow receive, as
// in a failover, changes nothing.
func (l *lane) stretch(lease, took time.Duration) {
	latency := min(took, l.lastTook, time.Hour)
	l.lastTook, l.stretched = took, 0
	if 3*latency > lease {
		l.stretched = 3*latency + stretchMargin
		l.worker.stretchWarning.Do(func() {
			l.worker.log.Warn("receives are too slow for the lease, so the worker asks for longer ones; set a longer lease", "lease", lease, "receive", latency)
		})
	}
}

func (l *lane) receive(lease time.Duration, idle bool) (haul, error) {
	w := l.worker
	claiming := &commands.Claiming{Max: 1}
	if asked := cmp.Or(l.stretched, w.lease); asked > 0 {
		claiming.Lease = durationpb.New(asked)
	}
	// A lease is reckoned from when the receive was sent, so the wait must be a small part of it.
	wait := firstWait
	if lease > 0 {
		wait = min(lease/5, commands.MaxWait)
	}
	switch {
	case w.untilIdle || w.allPartitions && !idle:
		w.turns <- struct{}{}
		defer func() { <-w.turns }()
		claiming.Max = w.room()
	case w.allPartitions:
		claiming.Wait = durationpb.New(wait)
	default:
		claiming.Wait, claiming.Max = durationpb.New(wait), w.room()
	}
	if claiming.Max == 0 {
		return haul{}, w.taking.Err()
	}
	// The receive outlives the order to stop, so that what it has claimed can be released.
	h, err := w.source(w.settling, l.client, claiming, w.taking.Done())
	if len(h.claims) > 0 {
		w.add(l, h)
	}
	return h, err
}

func (l *lane) holds() int {
	l.worker.mu.Lock()
	defer l.worker.mu.Unlock()
	return l.held
}

func (l *lane) awaitFewerThan(held int) {
	w := l.worker
	w.mu.Lock()
	defer w.mu.Unlock()
	for l.held >= held && w.taking.Err() == nil {
		w.changed.Wait()
	}
}
