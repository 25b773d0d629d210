package raftnode

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/peer"
	"github.com/keyload/keyload/raftnode/raftlog"
)

const (
	// leaderWait is how long a request waits when there is no leader, and answerWait in any case.
	leaderWait = 2 * time.Second
	answerWait = 5 * time.Second
	retryPause = 10 * time.Millisecond
)

// Submit sends a command to the leader and calls done exactly once, within a few seconds and
// perhaps before it returns. done must not block. The node owns command from now on, and may send
// it more than once. Commands from one goroutine are first applied in the order of their calls.
//
// The error matches ErrUnavailable or ErrUnknown. On a follower, the entry at index may not be
// applied yet: see WaitApplied.
func (n *Node) Submit(command []byte, done func(outcome []byte, index uint64, err error)) {
	n.submit(item{data: command}, done)
}

func (n *Node) submit(it item, done func(outcome []byte, index uint64, err error)) {
	if err := n.line.add(proposal{item: it, done: done, since: time.Now()}); err != nil {
		done(nil, 0, err)
	}
}

// Propose is Submit that waits. If ctx ends first, the error matches both its own and ErrUnknown.
func (n *Node) Propose(ctx context.Context, command []byte) (outcome []byte, index uint64, err error) {
	return n.propose(ctx, item{data: command})
}

func (n *Node) propose(ctx context.Context, it item) (outcome []byte, index uint64, err error) {
	type answer struct {
		outcome []byte
		index   uint64
		err     error
	}
	if ctx.Err() != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	answered := make(chan answer, 1)
	n.submit(it, func(outcome []byte, index uint64, err error) { answered <- answer{outcome, index, err} })
	select {
	case a := <-answered:
		return a.outcome, a.index, a.err
	case <-ctx.Done():
		return nil, 0, fmt.Errorf("%w: %w", ErrUnknown, ctx.Err())
	}
}

// pump moves the line to the leader's log, one batch at a time: what arrives meanwhile makes the
// next batch, so there is no timer, and order holds across resends.
func (n *Node) pump() {
	var items []item
	for n.ctx.Err() == nil {
		r := n.reign.Load()
		leading := r.leader == n.id
		if !leading {
			n.line.refuse(func(p *proposal) bool { return p.guest }, errNotLeader)
		}
		if r.leader == "" || leading && (!n.clock.agreed.Load() || n.Err() != nil) {
			watch.Sleep(r.ctx, retryPause)
			continue
		}
		for r.ctx.Err() == nil {
			clear(items)
			// A new leader writes an entry even if it is empty. Raft's own never reaches the store.
			if items = n.line.launch(items[:0]); len(items) == 0 && (!leading || n.established(r)) {
				select {
				case <-n.line.wake:
				case <-r.ctx.Done():
				}
				continue
			}
			send := n.forward
			if leading {
				send = n.commit
			}
			if sent, ok := send(r, items); !ok {
				n.line.putBack(sent)
				watch.Sleep(r.ctx, retryPause)
				break
			}
		}
	}
}

// commit writes the batch under way as one entry, and answers it.
func (n *Node) commit(r *reign, items []item) (sent, ok bool) {
	select {
	case n.writing <- struct{}{}:
		defer func() { <-n.writing }()
	case <-r.ctx.Done():
		return false, false
	}
	future := n.raft.Apply(n.encoder.encode(n.clock.nanos(), items), 0)
	if err := future.Error(); err != nil {
		return !errors.Is(err, raft.ErrNotLeader), false
	}
	outcomes, applied := future.Response().([][]byte)
	if applied {
		n.line.land(func(i int) ([]byte, uint64) { return outcomes[i], future.Index() })
	}
	return true, applied
}

// What a leader answers to a forwarded batch. After batchApplied come its term, its last applied
// entry, and an index and an outcome for each item.
const (
	batchApplied = iota
	batchNotSent
	batchMaybeSent
)

// forward has the leader commit the batch under way, and answers it.
func (n *Node) forward(r *reign, items []item) (sent, ok bool) {
	reply, err := n.network.Call(r.ctx, n.locate(r.leader), kindForward, answerWait, appendItems(make([]byte, 0, encodedSize(items)), items))
	if err != nil {
		return !errors.Is(err, peer.ErrNotSent), false
	}
	f := varint.NewReader(reply)
	if status := f.Number(); status != batchApplied {
		return status != batchNotSent, false
	}
	term, applied := f.Number(), raftlog.Position{Index: f.Number(), Term: f.Number()}
	indexes, outcomes := make([]uint64, len(items)), make([][]byte, len(items))
	for i := range items {
		indexes[i], outcomes[i] = f.Number(), f.Bytes()
	}
	if f.End() != nil {
		return true, false
	}
	n.transport.Committed(r.leader, term, applied)
	n.line.land(func(i int) ([]byte, uint64) { return outcomes[i], indexes[i] })
	return true, true
}

// answerForward puts a follower's batch in the leader's own line.
func (n *Node) answerForward(request peer.Request) ([]byte, error) {
	f := varint.NewReader(request.Body)
	items, err := decodeItems(&f, nil)
	if err != nil {
		return nil, err
	}
	var (
		answered     sync.WaitGroup
		failed, sent atomic.Bool
		guests       = make([]proposal, len(items))
		indexes      = make([]uint64, len(items))
		outcomes     = make([][]byte, len(items))
		now          = time.Now()
	)
	for i, it := range items {
		guests[i] = proposal{item: it, since: now, guest: true, done: func(outcome []byte, index uint64, err error) {
			if outcomes[i], indexes[i] = outcome, index; err != nil {
				failed.Store(true)
			}
			if err == nil || !errors.Is(err, ErrUnavailable) {
				sent.Store(true)
			}
			answered.Done()
		}}
	}
	answered.Add(len(guests))
	r := n.reign.Load()
	if r.leader != n.id || n.line.add(guests...) != nil {
		return []byte{batchNotSent}, nil
	}
	n.transport.Hurry(raft.ServerID(request.From))
	answered.Wait()
	if failed.Load() {
		return []byte{batchNotSent + byte(varint.Bool(sent.Load()))}, nil
	}
	mark := n.store.Applied()
	reply := varint.Append(make([]byte, 0, 32+len(items)*128), batchApplied, r.term, mark.Index, mark.Term)
	for i, outcome := range outcomes {
		reply = append(varint.Append(reply, indexes[i], uint64(len(outcome))), outcome...)
	}
	return reply, nil
}

// expire answers the commands that have waited too long.
func (n *Node) expire() {
	limit, err := answerWait, errOverdue
	if n.reign.Load().leader == "" {
		limit, err = leaderWait, errNoLeader
	}
	cutoff := time.Now().Add(-limit)
	n.line.refuse(func(p *proposal) bool { return p.since.Before(cutoff) }, err)
}
