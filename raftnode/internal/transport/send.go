package transport

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

const (
	slowestLink  = 1 << 20 // Bytes a second. A large message gets that much longer.
	adoptTimeout = 5 * time.Minute

	// repeatAfter is how long a follower is spared a message that tells it nothing new.
	repeatAfter = 100 * time.Millisecond
	// gatherDelay is how long entries gather for a follower that commits do not wait for.
	gatherDelay = 4 * time.Millisecond
	// hurryFor is how long a follower that serves callers gets each entry at once.
	hurryFor   = time.Second
	returnPoll = 10 * time.Millisecond
)

// follower is what a leader knows of one follower during one term.
type follower struct {
	term    uint64
	since   time.Time
	beating atomic.Bool // A heartbeat is on its way.
	heard   instant     // The last answer of any kind.
	told    instant     // The last accepted append.
	hurried instant
	wake    watch.Signal

	matched, committed atomic.Uint64
	needs              atomic.Uint64 // Entries after this one should stay in the log.
}

func (t *Transport) follower(id raft.ServerID, term uint64) *follower {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.followers[id]
	if f == nil || f.term < term {
		f = &follower{term: term, since: time.Now(), wake: watch.NewSignal()}
		t.followers[id] = f
	}
	return f
}

// Progress is how one follower keeps up with this leader.
type Progress struct {
	// Silence is the time since it last answered, or Never.
	Silence time.Duration
	// Matched is the last entry that it is known to hold. It will need those after Needs.
	Matched, Needs uint64
}

// Progress reports on a follower in the current term.
func (t *Transport) Progress(id raft.ServerID) Progress {
	f := t.follower(id, t.raft.CurrentTerm())
	return Progress{Silence: f.heard.age(), Matched: f.matched.Load(), Needs: f.needs.Load()}
}

// Hurry says that somebody waits for the given follower to get the newest entries.
func (t *Transport) Hurry(id raft.ServerID) {
	f := t.follower(id, t.raft.CurrentTerm())
	f.hurried.set()
	f.wake.Notify()
}

// leads is checked before each message, since Raft's heartbeats outlast its leadership for as long
// as an append is under way.
func (t *Transport) leads(term uint64) bool {
	return t.ctx.Err() == nil && t.raft.State() == raft.Leader && t.raft.CurrentTerm() == term
}

// AppendEntries implements raft.Transport.
func (t *Transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	f := t.follower(id, req.Term)
	if isHeartbeat(req) {
		return t.heartbeat(id, f, req, resp)
	}
	if len(req.Entries) == 0 && f.told.age() < repeatAfter && f.matched.Load() == req.PrevLogEntry && f.committed.Load() == req.LeaderCommitIndex {
		*resp = raft.AppendEntriesResponse{Term: req.Term, LastLog: req.PrevLogEntry, Success: true}
		return nil
	}
	switch size, err := t.sendInParts(id, f, req, resp); {
	// INVARIANT(cut-entry-means-snapshot): Raft does not look in the log for the entry at which it
	// started, so it can miss that the next one was cut. A rejection sends it further back, and so
	// to a snapshot. After an error it would try the same for good.
	case errors.Is(err, errStub):
		*resp = raft.AppendEntriesResponse{Term: req.Term, LastLog: req.PrevLogEntry}
	case err != nil:
		t.awaitReturn(id, f)
		return err
	case resp.Success:
		// INVARIANT(leader-syncs-before-commit): Raft counts the leader's copy from when it began to
		// write it, so it learns of no other copy until that one is synced.
		if err := t.Log.Synced(reach(req)); err != nil {
			return err
		}
		f.matched.Store(reach(req))
		f.needs.Store(reach(req))
		f.committed.Store(req.LeaderCommitIndex)
		f.told.set()
		t.pace(f, req, size)
	}
	return nil
}

// sendInParts sends a request in as many messages as it takes, until one is rejected. It returns the size of their entries.
func (t *Transport) sendInParts(id raft.ServerID, f *follower, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) (total int, err error) {
	part, rest := *req, req.Entries
	for {
		part.Entries = make([]*raft.Log, 0, len(rest))
		for start := total; len(rest) > 0 && total-start < messageBytes; rest = rest[1:] {
			entry, err := t.Log.Load(rest[0])
			if errors.Is(err, raftlog.ErrNotFound) {
				return total, errStub
			} else if err != nil {
				return total, err
			}
			part.Entries, total = append(part.Entries, entry), total+len(entry.Data)
		}
		// INVARIANT(rejected-part-ends-the-request): A request succeeds only if the follower took every part.
		if err := t.sendAppend(id, f, &part, resp); err != nil || !resp.Success || len(rest) == 0 {
			return total, err
		}
		last := part.Entries[len(part.Entries)-1]
		part.PrevLogEntry, part.PrevLogTerm = last.Index, last.Term
	}
}

func (t *Transport) sendAppend(id raft.ServerID, f *follower, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	if err := t.ready(); err != nil {
		return err
	} else if !t.leads(req.Term) {
		return errNotLeading
	}
	parts, err := encodeAppend(req)
	if err != nil {
		return err
	}
	timeout := peer.CallTimeout
	for _, entry := range req.Entries {
		timeout += time.Duration(len(entry.Data)) * time.Second / slowestLink
	}
	reply, err := t.Network.Call(t.ctx, t.Locate(id), peer.KindAppend, timeout, parts...)
	if err != nil {
		return err
	}
	f.heard.set() // Also from a later term: Raft steps down only at the answer to an append.
	return decodeAppended(reply, resp)
}

// pace holds back a follower whose answer came after the others had made a majority. It then gets
// many entries in one message and one sync. Should commits come to need it, they wait gatherDelay
// once, and it is held back no more.
func (t *Transport) pace(f *follower, req *raft.AppendEntriesRequest, size int) {
	backlog := len(req.Entries) == maxAppendEntries || size > raft.SuggestedMaxDataSize
	if len(req.Entries) == 0 || backlog || t.raft.CommitIndex() < reach(req) || f.hurried.age() < hurryFor {
		return
	}
	select {
	case <-time.After(gatherDelay):
	case <-f.wake:
	}
}

// awaitReturn delays the report of a failure until the follower answers a heartbeat again.
func (t *Transport) awaitReturn(id raft.ServerID, f *follower) {
	failed := time.Now()
	// INVARIANT(rejoin-without-backoff): Raft sees one failure for a whole outage. It would double
	// its pause after each, up to ten seconds.
	t.await(id, f, func() bool { return f.heard.age() <= time.Since(failed) })
}

// await returns once a condition is met, or this node has no more to do with the follower.
func (t *Transport) await(id raft.ServerID, f *follower, met func() bool) {
	isMember := func(s raft.Server) bool { return s.ID == id }
	for !met() && t.leads(f.term) && slices.ContainsFunc(t.raft.GetConfiguration().Configuration().Servers, isMember) {
		time.Sleep(returnPoll)
	}
}

// InstallSnapshot implements raft.Transport.
func (t *Transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	snapshot, ok := data.(Snapshot)
	if !ok {
		return errors.ErrUnsupported
	}
	f := t.follower(id, req.Term)
	f.needs.Store(req.LastLogIndex)
	err := errors.Join(t.sendSnapshot(id, f, req, resp, snapshot), snapshot.Close())
	if failed := time.Now(); err != nil {
		f.needs.Store(0)
		t.awaitReturn(id, f)
		// INVARIANT(refused-snapshot-waits): A follower that cannot take a snapshot is not sent one after another.
		t.await(id, f, func() bool { return t.TakesSnapshot(id, failed) })
	}
	return err
}

func (t *Transport) sendSnapshot(id raft.ServerID, f *follower, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, snapshot Snapshot) error {
	// An empty append finds out whether the follower is there, and whether it needs a snapshot.
	ask := &raft.AppendEntriesRequest{Term: req.Term, PrevLogEntry: req.LastLogIndex, PrevLogTerm: req.LastLogTerm, LeaderCommitIndex: req.LastLogIndex}
	var answer raft.AppendEntriesResponse
	if err := t.sendAppend(id, f, ask, &answer); err != nil {
		return err
	}
	if answer.Success || answer.Term > req.Term {
		*resp = raft.InstallSnapshotResponse{Term: answer.Term, Success: answer.Success}
		return nil
	}
	head, err := json.Marshal(snapshotRequest{*req, snapshot.Bytes()})
	if err != nil {
		return err
	}
	t.SnapshotsSent.Add(1)
	reply, err := t.Network.Stream(t.ctx, t.Locate(id), peer.KindSnapshot, adoptTimeout, head, func(w io.Writer) error {
		_, err := snapshot.WriteTo(whileLeading{w, t, req.Term})
		return err
	})
	if err != nil {
		return err
	}
	return json.Unmarshal(reply, resp)
}

type whileLeading struct {
	io.Writer
	transport *Transport
	term      uint64
}

func (w whileLeading) Write(p []byte) (int, error) {
	if !w.transport.leads(w.term) {
		return 0, errNotLeading
	}
	return w.Writer.Write(p)
}

func (t *Transport) call(id raft.ServerID, kind peer.Kind, req, resp raft.WithRPCHeader) error {
	if err := t.ready(); err != nil {
		return err
	}
	return t.Network.CallJSON(t.ctx, t.Locate(id), kind, peer.CallTimeout, req, resp)
}

// RequestVote implements raft.Transport.
func (t *Transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return t.call(id, peer.KindVote, req, resp)
}

// RequestPreVote implements raft.WithPreVote.
func (t *Transport) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return t.call(id, peer.KindPreVote, req, resp)
}

// TimeoutNow implements raft.Transport.
func (t *Transport) TimeoutNow(id raft.ServerID, _ raft.ServerAddress, req *raft.TimeoutNowRequest, resp *raft.TimeoutNowResponse) error {
	return t.call(id, peer.KindTimeoutNow, req, resp)
}

// Campaign has a voter, which may be this node, stand for election at once.
func (t *Transport) Campaign(id raft.ServerID) error {
	req := &raft.TimeoutNowRequest{RPCHeader: header(t.ID)}
	if id == t.ID {
		_, err := deliver[raft.TimeoutNowResponse](t, req)
		return err
	}
	return t.TimeoutNow(id, "", req, &raft.TimeoutNowResponse{})
}
