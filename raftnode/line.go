package raftnode

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
)

const (
	maxLineBytes = 64 << 20
	// overheadBytes is about what a waiting command costs beside its own bytes.
	overheadBytes = 128
	batchBytes    = raft.SuggestedMaxDataSize
)

var (
	errLineFull   = fmt.Errorf("%w: too many commands are waiting on this node; send fewer at once", ErrUnavailable)
	errNoLeader   = fmt.Errorf("%w: no leader answers; check that a majority of the members is up and connected", ErrUnavailable)
	errOverdue    = fmt.Errorf("%w: the leader takes commands more slowly than they arrive; try again shortly", ErrUnavailable)
	errStopped    = fmt.Errorf("%w: this node has stopped; use another member", ErrUnavailable)
	errNotLeader  = fmt.Errorf("%w: leadership has moved; try again", ErrUnavailable)
	errUnanswered = fmt.Errorf("%w: the command was sent, but not confirmed in time; send it again under the same ID", ErrUnknown)
)

// proposal is an item that waits for its answer.
type proposal struct {
	item
	done  func(outcome []byte, index uint64, err error)
	since time.Time
	// sent is set once a try may have reached the log.
	sent bool
	// guest is set if it came from a follower, which does its own resending.
	guest bool
}

func (p *proposal) size() int64 { return int64(len(p.data) + overheadBytes) }

func (p *proposal) refuse(err error) {
	// INVARIANT(unavailable-means-unapplied): A command that may be in the log is never reported
	// as certainly not applied.
	if p.sent {
		err = errUnanswered
	}
	p.done(nil, 0, err)
}

// line holds proposals in order. Whoever takes one out of it answers it.
type line struct {
	wake watch.Signal

	mu      sync.Mutex
	waiting []proposal
	flying  []proposal // The one batch under way.
	spare   []proposal
	bytes   int64
	closed  bool
}

// add takes all of the proposals, or returns why it takes none.
func (l *line) add(proposals ...proposal) error {
	var size int64
	for i := range proposals {
		size += proposals[i].size()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return errStopped
	} else if l.bytes+size > maxLineBytes {
		return errLineFull
	}
	if len(l.waiting) == 0 {
		l.wake.Notify()
	}
	l.waiting, l.bytes = append(l.waiting, proposals...), l.bytes+size
	return nil
}

// launch starts the next batch, and appends its items to items.
func (l *line) launch(items []item) []item {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := 0
	for size := int64(0); count < len(l.waiting) && (count == 0 || size+l.waiting[count].size() <= batchBytes); count++ {
		size += l.waiting[count].size()
		items = append(items, l.waiting[count].item)
	}
	if count > 0 && count == len(l.waiting) {
		l.flying, l.waiting, l.spare = l.waiting, l.spare, nil
	} else {
		l.flying, l.waiting = l.waiting[:count:count], l.waiting[count:]
	}
	return items
}

// land answers the batch under way, unless it has been given up.
func (l *line) land(result func(i int) (outcome []byte, index uint64)) {
	l.mu.Lock()
	batch := l.release(l.flying)
	l.flying = nil
	l.mu.Unlock()
	for i := range batch {
		outcome, index := result(i)
		batch[i].done(outcome, index, nil)
	}
	clear(batch)
	l.spare = batch[:0] // Only the goroutine that launches and lands uses it.
}

// putBack returns the batch under way to the head of the line.
func (l *line) putBack(sent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.flying {
		l.flying[i].sent = l.flying[i].sent || sent
	}
	l.waiting, l.flying = slices.Concat(l.flying, l.waiting), nil
}

func (l *line) release(proposals []proposal) []proposal {
	for i := range proposals {
		l.bytes -= proposals[i].size()
	}
	return proposals
}

// refuse gives up the waiting proposals that match, and the whole batch under way if its oldest does.
func (l *line) refuse(match func(*proposal) bool, err error) {
	var refused []proposal
	l.mu.Lock()
	if len(l.flying) > 0 && match(&l.flying[0]) {
		refused, l.flying = slices.Clone(l.flying), nil
		for i := range refused {
			refused[i].sent = true
		}
	}
	kept := l.waiting[:0]
	for i := range l.waiting {
		if p := &l.waiting[i]; match(p) {
			refused = append(refused, *p)
		} else {
			kept = append(kept, *p)
		}
	}
	clear(l.waiting[len(kept):])
	l.waiting = kept
	l.release(refused)
	l.mu.Unlock()
	for i := range refused {
		refused[i].refuse(err)
	}
}

func (l *line) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.refuse(func(*proposal) bool { return true }, errStopped)
}

func (l *line) size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes
}
