package raftnode

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

const (
	maxQueueBytes = replica.MaxEntryBytes
	// overheadBytes is about what a waiting command costs beside its own bytes.
	overheadBytes = 128
	batchBytes    = raft.SuggestedMaxDataSize
)

var (
	errQueueFull  = fmt.Errorf("%w: too many commands are waiting on this node; send fewer at once", ErrUnavailable)
	errOverdue    = fmt.Errorf("%w: the leader takes commands more slowly than they arrive; try again shortly", ErrUnavailable)
	errStopped    = fmt.Errorf("%w: this node has stopped; use another member", ErrUnavailable)
	errUnanswered = fmt.Errorf("%w: the command was sent, but not confirmed in time; send it again under the same ID", ErrUnknown)
)

// proposal is an item that waits for its answer.
type proposal struct {
	replica.Item
	done  func(outcome []byte, index uint64, err error)
	since time.Time
	// sent is set once a try may have reached the log.
	sent bool
	// forwarded is set if it came from a follower, which does its own resending.
	forwarded bool
}

func (p *proposal) size() int64 { return int64(len(p.Data) + overheadBytes) }

func (p *proposal) refuse(err error) {
	// INVARIANT(unavailable-means-unapplied): A command that may be in the log is never reported
	// as certainly not applied.
	if p.sent {
		err = errUnanswered
	}
	p.done(nil, 0, err)
}

// proposalQueue holds proposals in order. Whoever takes one out of it answers it.
type proposalQueue struct {
	wake watch.Signal

	mu       sync.Mutex
	waiting  []proposal
	inFlight []proposal // The one batch in flight.
	spare    []proposal
	bytes    int64
	closed   bool
}

// add takes all of the proposals, or returns why it takes none.
func (q *proposalQueue) add(proposals ...proposal) error {
	var size int64
	for i := range proposals {
		size += proposals[i].size()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return errStopped
	} else if q.bytes+size > maxQueueBytes {
		return errQueueFull
	}
	if len(q.waiting) == 0 {
		q.wake.Notify()
	}
	q.waiting, q.bytes = append(q.waiting, proposals...), q.bytes+size
	return nil
}

// takeBatch starts the next batch, and appends its items to items.
func (q *proposalQueue) takeBatch(items []replica.Item) []replica.Item {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := 0
	for size := int64(0); count < len(q.waiting) && (count == 0 || size+q.waiting[count].size() <= batchBytes); count++ {
		size += q.waiting[count].size()
		items = append(items, q.waiting[count].Item)
	}
	if count > 0 && count == len(q.waiting) {
		q.inFlight, q.waiting, q.spare = q.waiting, q.spare, nil
	} else {
		q.inFlight, q.waiting = q.waiting[:count:count], q.waiting[count:]
	}
	return items
}

// completeBatch answers the batch in flight, unless it has been given up.
func (q *proposalQueue) completeBatch(result func(i int) (outcome []byte, index uint64)) {
	q.mu.Lock()
	batch := q.release(q.inFlight)
	q.inFlight = nil
	q.mu.Unlock()
	for i := range batch {
		outcome, index := result(i)
		batch[i].done(outcome, index, nil)
	}
	clear(batch)
	q.spare = batch[:0] // Only the goroutine that takes and completes batches uses it.
}

// putBack returns the batch in flight to the head of the queue.
func (q *proposalQueue) putBack(sent bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range q.inFlight {
		q.inFlight[i].sent = q.inFlight[i].sent || sent
	}
	q.waiting, q.inFlight = slices.Concat(q.inFlight, q.waiting), nil
}

func (q *proposalQueue) release(proposals []proposal) []proposal {
	for i := range proposals {
		q.bytes -= proposals[i].size()
	}
	return proposals
}

// refuse gives up the waiting proposals that match, and the whole batch in flight if its oldest does.
func (q *proposalQueue) refuse(match func(*proposal) bool, err error) {
	var refused []proposal
	q.mu.Lock()
	if len(q.inFlight) > 0 && match(&q.inFlight[0]) {
		refused, q.inFlight = slices.Clone(q.inFlight), nil
		for i := range refused {
			refused[i].sent = true
		}
	}
	kept := q.waiting[:0]
	for i := range q.waiting {
		if p := &q.waiting[i]; match(p) {
			refused = append(refused, *p)
		} else {
			kept = append(kept, *p)
		}
	}
	clear(q.waiting[len(kept):])
	q.waiting = kept
	q.release(refused)
	q.mu.Unlock()
	for i := range refused {
		refused[i].refuse(err)
	}
}

func (q *proposalQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.refuse(func(*proposal) bool { return true }, errStopped)
}

func (q *proposalQueue) size() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes
}
