package transport

import (
	"bytes"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// maxUnapplied bounds the committed entries that Raft holds in memory for the state machine.
const maxUnapplied = 2 * maxAppendEntries

// Handle answers Raft's requests.
func (t *Transport) Handle(r peer.Request) ([]byte, error) {
	switch r.Kind {
	case peer.KindAppend:
		req, err := decodeAppend(raft.ServerID(r.From), r.Body)
		if err != nil {
			return nil, err
		}
		resp, err := t.receiveAppend(req)
		if err != nil {
			return nil, err
		}
		return encodeAppended(resp), nil
	case peer.KindVote:
		return peer.AnswerJSON(r, func(req raft.RequestVoteRequest) (*raft.RequestVoteResponse, error) {
			req.ID = t.anyVoter()
			return deliver[raft.RequestVoteResponse](t, &req)
		})
	case peer.KindPreVote:
		return peer.AnswerJSON(r, func(req raft.RequestPreVoteRequest) (*raft.RequestPreVoteResponse, error) {
			req.ID = t.anyVoter()
			return deliver[raft.RequestPreVoteResponse](t, &req)
		})
	case peer.KindTimeoutNow:
		return peer.AnswerJSON(r, func(req raft.TimeoutNowRequest) (*raft.TimeoutNowResponse, error) {
			return deliver[raft.TimeoutNowResponse](t, &req)
		})
	case peer.KindSnapshot:
		return peer.AnswerJSON(r, func(req snapshotRequest) (resp *raft.InstallSnapshotResponse, err error) {
			err = t.Stage(r.Stream(), req.Bytes, func() error {
				resp, err = deliver[raft.InstallSnapshotResponse](t, &req.InstallSnapshotRequest)
				return err
			})
			return resp, err
		})
	}
	return nil, fmt.Errorf("unknown kind of request %d", r.Kind)
}

// anyVoter returns an ID that passes Raft's check that a candidate is a voter. The vote itself goes
// to the candidate's address.
//
// INVARIANT(lagging-node-votes): A node that missed a promotion can still elect the promoted node.
// Otherwise the two of them, a majority, could stay without a leader for good.
func (t *Transport) anyVoter() []byte {
	for _, server := range t.raft.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			return []byte(server.ID)
		}
	}
	return nil
}

// deliver hands a message to Raft's main loop and waits for the answer.
func deliver[Response any](t *Transport, req raft.WithRPCHeader) (*Response, error) {
	answer := make(chan raft.RPCResponse, 1)
	select {
	case t.inbox <- raft.RPC{Command: req, Reader: bytes.NewReader(nil), RespChan: answer}:
	case <-t.ctx.Done():
		return nil, t.ctx.Err()
	}
	select {
	case a := <-answer:
		// INVARIANT(failed-log-says-nothing): No answer leaves that rests on a failed write.
		if err := t.Log.Err(); err != nil {
			return nil, err
		}
		resp, _ := a.Response.(*Response)
		return resp, a.Error
	case <-t.ctx.Done():
		return nil, t.ctx.Err()
	}
}

// post hands a message to Raft's main loop unless that is busy, and wants no answer.
func (t *Transport) post(req *raft.AppendEntriesRequest) {
	if len(t.inbox) < cap(t.inbox)/2 {
		select {
		case t.inbox <- raft.RPC{Command: req, RespChan: make(chan raft.RPCResponse, 1)}:
		default:
		}
	}
}

func (t *Transport) receiveAppend(req *raft.AppendEntriesRequest) (*raft.AppendEntriesResponse, error) {
	term := t.raft.CurrentTerm()
	if req.Term >= term {
		t.leaderHeard.set()
	}
	// INVARIANT(heartbeats-skip-the-disk): A follower that is busy with a slow write still answers
	// heartbeats. Its state changes on Raft's main loop only.
	if isHeartbeat(req) && req.Term == term {
		t.post(req)
		return &raft.AppendEntriesResponse{Term: term, Success: true}, t.healthy()
	}
	if committed := t.raft.CommitIndex(); len(req.Entries) > 0 && committed > maxUnapplied {
		t.AwaitApplied(committed - maxUnapplied)
	}
	resp, err := deliver[raft.AppendEntriesResponse](t, t.guard(req))
	t.postNotice()
	return resp, err
}

func (t *Transport) guard(req *raft.AppendEntriesRequest) *raft.AppendEntriesRequest {
	// INVARIANT(commit-only-what-matched): Raft would commit up to its own last entry, which may be
	// a stale one beyond those that this message has checked.
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, reach(req))
	// INVARIANT(floor-always-matches): Entries up to the floor are committed, so they match any
	// leader's. Raft would look for them in the log, and ask for a snapshot again and again.
	if floor := t.Log.Floor().Index; req.PrevLogEntry <= floor {
		req.Entries = req.Entries[min(floor, reach(req))-req.PrevLogEntry:]
		req.PrevLogEntry, req.PrevLogTerm = 0, 0
	}
	return req
}

// Committed passes on a leader's word, from its given term, that an entry is committed. Raft itself
// would say so only with the next append.
func (t *Transport) Committed(leader raft.ServerID, term uint64, entry raftlog.Position) {
	if term >= t.raft.CurrentTerm() {
		t.leaderHeard.set()
	}
	if entry.Index > t.raft.CommitIndex() {
		t.notice.Store(&raft.AppendEntriesRequest{RPCHeader: header(leader), Term: term, PrevLogEntry: entry.Index, PrevLogTerm: entry.Term, LeaderCommitIndex: entry.Index})
		t.postNotice()
	}
}

// postNotice delivers the last word from Committed, once the entry that it names has arrived.
func (t *Transport) postNotice() {
	if n := t.notice.Load(); n != nil && n.PrevLogEntry <= t.raft.LastIndex() && t.notice.CompareAndSwap(n, nil) {
		t.post(n)
	}
}

// LeaderSilence is the time since a leader was last heard, or Never.
func (t *Transport) LeaderSilence() time.Duration { return t.leaderHeard.age() }
