package raftnode

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// What a leader answers to a forwarded batch. After batchApplied come its term, its last applied
// entry, and an index and an outcome for each item.
const (
	batchApplied = iota
	batchNotSent
	batchMaybeSent
)

// forward has the leader commit the batch.
func (p *proposer) forward(leader *membership.LeaderView, items []replica.Item) (sent, ok bool) {
	c := p.cluster
	reply, err := c.Network.Call(leader.Context, c.Locate(leader.ID), peer.KindForward, membership.AnswerWait, replica.AppendItems(nil, items))
	if err != nil {
		return !errors.Is(err, peer.ErrNotSent), false
	}
	r := varint.NewReader(reply)
	if status := r.Number(); status != batchApplied {
		return status != batchNotSent, false
	}
	term, applied := r.Number(), raftlog.Position{Index: r.Number(), Term: r.Number()}
	indexes, outcomes := make([]uint64, len(items)), make([][]byte, len(items))
	for i := range items {
		indexes[i], outcomes[i] = r.Number(), r.Bytes()
	}
	if r.End() != nil {
		return true, false
	}
	c.Transport.Committed(leader.ID, term, applied)
	p.queue.completeBatch(func(i int) ([]byte, uint64) { return outcomes[i], indexes[i] })
	return true, true
}

// answerForward puts a follower's batch in the leader's own queue.
func (p *proposer) answerForward(request peer.Request) ([]byte, error) {
	items, err := replica.DecodeItems(request.Body, nil)
	if err != nil {
		return nil, err
	}
	var (
		answered     sync.WaitGroup
		failed, sent atomic.Bool
		proposals    = make([]proposal, len(items))
		indexes      = make([]uint64, len(items))
		outcomes     = make([][]byte, len(items))
		now          = time.Now()
	)
	for i, it := range items {
		proposals[i] = proposal{Item: it, since: now, forwarded: true, done: func(outcome []byte, index uint64, err error) {
			if outcomes[i], indexes[i] = outcome, index; err != nil {
				failed.Store(true)
			}
			if err == nil || !errors.Is(err, ErrUnavailable) {
				sent.Store(true)
			}
			answered.Done()
		}}
	}
	answered.Add(len(proposals))
	leader := p.cluster.Leader()
	if leader.ID != p.cluster.ID || p.queue.add(proposals...) != nil {
		return []byte{batchNotSent}, nil
	}
	p.cluster.Transport.Hurry(raft.ServerID(request.From))
	answered.Wait()
	switch {
	case failed.Load() && sent.Load():
		return []byte{batchMaybeSent}, nil
	case failed.Load():
		return []byte{batchNotSent}, nil
	}
	applied := p.replica.Applied()
	reply := varint.Append(make([]byte, 0, 32+len(items)*128), batchApplied, leader.Term, applied.Index, applied.Term)
	for i, outcome := range outcomes {
		reply = varint.AppendBytes(varint.Append(reply, indexes[i]), outcome)
	}
	return reply, nil
}
