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
// entry, and an index and an outcome for each item that was run. From version 2 on, that may
// be only the first few.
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
	indexes, outcomes := make([]uint64, 0, len(items)), make([][]byte, 0, len(items))
	for len(outcomes) < len(items) && r.More() {
		indexes, outcomes = append(indexes, r.Number()), append(outcomes, r.Bytes())
	}
	if r.End() != nil || len(outcomes) == 0 {
		return true, false
	}
	c.Transport.Committed(leader.ID, term, applied)
	p.queue.completeBatch(len(outcomes), func(i int) ([]byte, uint64) { return outcomes[i], indexes[i] })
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
		results      = make([]Result, len(items))
		now, session = time.Now(), p.sessions.Add(1)
	)
	for i, it := range items {
		command := Command{Data: it.Data, Session: session, Class: forwardedClass}
		proposals[i] = proposal{Command: command, note: it.Note, since: now, forwarded: true, done: func(result Result, err error) {
			if results[i] = result; err != nil && !errors.Is(err, errTurnOver) {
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
	for i := 0; i < len(results) && results[i].Index != 0; i++ {
		reply = varint.AppendBytes(varint.Append(reply, results[i].Index), results[i].Outcome)
	}
	return reply, nil
}
