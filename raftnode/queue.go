package raftnode

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

const (
	// overheadBytes is about what a waiting command costs beside its own bytes.
	overheadBytes = 128
	// A batch ends with the command that brings it to batchBytes.
	batchBytes = raft.SuggestedMaxDataSize
	// batchGrace is how long a batch may be in flight, however long its commands had waited.
	batchGrace = time.Second
)

var (
	errQueueFull  = fmt.Errorf("%w: too many commands are waiting on this node; send fewer at once", ErrUnavailable)
	errOverdue    = fmt.Errorf("%w: the leader takes commands more slowly than they arrive; try again shortly", ErrUnavailable)
	errStopped    = fmt.Errorf("%w: this node has stopped; use another member", ErrUnavailable)
	errUnanswered = fmt.Errorf("%w: the command was sent, but not confirmed in time; send it again under the same ID", ErrUnknown)
	// errTurnOver gives a follower back what its batch's turn did not reach.
	errTurnOver = errors.New("the batch has had its turn")
)

// proposal is a command, or a note, that waits for its answer.
type proposal struct {
	Command
	done  func(Result, error)
	since time.Time
	rank  uint64 // Its place among the turns.
	note  bool
	// sent is set once a try may have reached the log.
	sent bool
	// forwarded is set if it came from a follower, which does its own resending. Each batch is a session.
	forwarded bool
}

func (p *proposal) size() int64 { return int64(len(p.Data) + overheadBytes) }

func (p *proposal) refuse(err error) {
	// INVARIANT(unavailable-means-unapplied): A command that may be in the log is never reported
	// as certainly not applied.
	if p.sent {
		err = errUnanswered
	}
	p.done(Result{}, err)
}

// proposalQueue holds proposals. Whoever takes one out of it answers it.
type proposalQueue struct {
	wake     watch.Signal
	maxBytes int64

	mu       sync.Mutex
	waiting  []proposal
	inFlight []proposal // The one batch in flight.
	takenAt  time.Time
	full     bool // The last batch ended before the queue did.
	turns    turns
	spare    []proposal
	bytes    int64
	closed   bool
}

// add takes all of the proposals, or returns why it takes none.
func (q *proposalQueue) add(proposals ...proposal) error {
	var size int64
	limit := q.maxBytes
	for i := range proposals {
		// INVARIANT(bulk-leaves-room): Those who send much cannot fill the queue for those who send little.
		if size += proposals[i].size(); proposals[i].Bulk {
			limit = q.maxBytes / 2
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return errStopped
	} else if q.bytes+size > limit {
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
	if q.full || q.bytes > batchBytes {
		q.turns.order(q.waiting)
	}
	count, size := 0, int64(0)
	for ; count < len(q.waiting) && size < batchBytes; count++ {
		p := &q.waiting[count]
		size, items = size+p.size(), append(items, replica.Item{Data: p.Data, Note: p.note})
	}
	if q.takenAt, q.full = time.Now(), size >= batchBytes; count > 0 && count == len(q.waiting) {
		q.inFlight, q.waiting, q.spare = q.waiting, q.spare, nil
	} else {
		q.inFlight, q.waiting = q.waiting[:count:count], q.waiting[count:]
	}
	return items
}

// completeBatch answers the first proposals of the batch in flight, unless it has been given up. The
// others were not run, and wait again.
func (q *proposalQueue) completeBatch(ran int, result func(i int) (outcome []byte, index uint64)) {
	q.mu.Lock()
	batch := q.inFlight
	ran = min(ran, len(batch))
	cut := ran < len(batch)
	// INVARIANT(unrun-commands-are-sent-again): What an entry did not reach is neither lost nor answered.
	if q.inFlight = nil; cut {
		q.waiting, q.full = slices.Concat(batch[ran:], q.waiting), true
	}
	if q.release(batch[:ran]); q.full && ran > 0 {
		q.turns.end(batch[ran-1].Class)
	}
	q.mu.Unlock()
	for i := range ran {
		outcome, index := result(i)
		batch[i].done(Result{Outcome: outcome, Index: index, Resent: batch[i].sent}, nil)
	}
	// INVARIANT(followers-share-their-turn): A follower's light commands do not wait for all of its heavy ones.
	if cut && batch[ran-1].forwarded {
		q.refuse(func(p *proposal) bool { return p.Session == batch[ran-1].Session }, 0, errTurnOver)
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

func (q *proposalQueue) release(proposals []proposal) {
	for i := range proposals {
		q.bytes -= proposals[i].size()
	}
}

// refuse gives up the waiting proposals that match. So it does the whole batch in flight, if one of them
// matches and its grace is over.
func (q *proposalQueue) refuse(match func(*proposal) bool, grace time.Duration, err error) {
	var refused []proposal
	q.mu.Lock()
	if time.Since(q.takenAt) >= grace && slices.ContainsFunc(q.inFlight, func(p proposal) bool { return match(&p) }) {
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
	q.refuse(func(*proposal) bool { return true }, 0, errStopped)
}

func (q *proposalQueue) size() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes
}
