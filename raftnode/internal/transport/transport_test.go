package transport

import (
	"context"
	"errors"
	"net"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

// end is a transport whose Raft and log are played by the test.
type end struct {
	*Transport
	state        atomic.Uint32
	stall        atomic.Int64
	full, failed atomic.Bool
	down         atomic.Bool
	termsAhead   atomic.Uint64
	committed    atomic.Uint64
	unsynced     atomic.Uint64 // The entry whose sync fails.
	requests     atomic.Int64
}

const term = 5

var errFailed = errors.New("the log has failed")

func (e *end) State() raft.RaftState                    { return raft.RaftState(e.state.Load()) }
func (e *end) CurrentTerm() uint64                      { return term + e.termsAhead.Load() }
func (e *end) CommitIndex() uint64                      { return e.committed.Load() }
func (*end) LastIndex() uint64                          { return 0 }
func (*end) GetConfiguration() raft.ConfigurationFuture { return twoVoters{} }
func (*end) Floor() raftlog.Position                    { return raftlog.Position{} }
func (*end) Load(entry *raft.Log) (*raft.Log, error)    { return entry, nil }
func (e *end) Stalled() (waited time.Duration, full bool) {
	return time.Duration(e.stall.Load()), e.full.Load()
}

func (e *end) Synced(index uint64) error {
	if first := e.unsynced.Load(); first != 0 && first <= index {
		return errFailed
	}
	return nil
}

func (e *end) Err() error {
	if e.failed.Load() {
		return errFailed
	}
	return nil
}

type twoVoters struct{ raft.IndexFuture }

func (twoVoters) Configuration() raft.Configuration {
	return raft.Configuration{Servers: []raft.Server{{ID: "leader"}, {ID: "follower"}}}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pair(t *testing.T) (leader, follower *end) {
	dir := t.TempDir()
	check(t, secrets.Init(dir))
	s, err := secrets.Load(dir)
	check(t, err)
	addrs := map[raft.ServerID]string{}
	start := func(id raft.ServerID, state raft.RaftState) *end {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		addrs[id] = l.Addr().String()
		e, network := &end{}, peer.New(string(id), l, s.PeerTLS())
		e.state.Store(uint32(state))
		e.Transport = New(t.Context(), Config{ID: id, Network: network, Log: e, Locate: func(id raft.ServerID) peer.Target {
			return peer.Target{ID: string(id), Addr: addrs[id]}
		}})
		e.Start(e)
		network.Serve(func(r peer.Request) ([]byte, error) {
			if e.requests.Add(1); e.down.Load() {
				return nil, errors.New("down")
			}
			return e.Handle(r)
		})
		t.Cleanup(network.Close)
		return e
	}
	return start("leader", raft.Leader), start("follower", raft.Follower)
}

// agree plays a main loop that accepts and grants everything.
func (e *end) agree(ctx context.Context) {
	for {
		select {
		case rpc := <-e.Consumer():
			if _, vote := rpc.Command.(*raft.RequestVoteRequest); vote {
				rpc.Respond(&raft.RequestVoteResponse{Term: term, Granted: true}, nil)
			} else {
				rpc.Respond(&raft.AppendEntriesResponse{Term: e.CurrentTerm(), Success: true}, nil)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (e *end) send(req raft.AppendEntriesRequest) error {
	req.Term = term
	return e.AppendEntries("follower", "", &req, &raft.AppendEntriesResponse{})
}

func (e *end) heartbeat() error { return e.send(raft.AppendEntriesRequest{}) }

// beats retries, as a busy machine can make one heartbeat late.
func (e *end) beats() (err error) {
	for range 5 {
		if err = e.heartbeat(); err == nil {
			break
		}
	}
	return err
}

func TestNoCopyCountsBeforeTheLeadersOwnIsSynced(t *testing.T) {
	leader, follower := pair(t)
	go follower.agree(t.Context())
	leader.unsynced.Store(2)
	sendEntry := func(index uint64) error {
		return leader.send(raft.AppendEntriesRequest{PrevLogEntry: index - 1, Entries: []*raft.Log{{Index: index, Term: term}}})
	}
	check(t, sendEntry(1))
	if err := sendEntry(2); !errors.Is(err, errFailed) {
		t.Fatalf("got %v", err)
	}
}

func TestALargeRequestGoesInPartsUntilOneIsRejected(t *testing.T) {
	leader, follower := pair(t)
	req, data := raft.AppendEntriesRequest{Term: term, PrevLogEntry: 10, PrevLogTerm: 1}, make([]byte, 3<<20)
	for i := range uint64(6) {
		req.Entries = append(req.Entries, &raft.Log{Index: 11 + i, Term: 2 + i/2, Data: data})
	}
	parts := make(chan [3]uint64, 6)
	go func() {
		for range 2 {
			rpc := <-follower.Consumer()
			part := rpc.Command.(*raft.AppendEntriesRequest)
			parts <- [3]uint64{part.PrevLogEntry, part.PrevLogTerm, reach(part)}
			rpc.Respond(&raft.AppendEntriesResponse{Term: term, Success: part.PrevLogEntry == 10}, nil)
		}
		follower.agree(t.Context())
	}()
	var resp raft.AppendEntriesResponse
	check(t, leader.AppendEntries("follower", "", &req, &resp))
	if first, second := <-parts, <-parts; resp.Success || first != [3]uint64{10, 1, 12} || second != [3]uint64{12, 2, 14} {
		t.Errorf("the parts were %v and %v, and the answer %+v", first, second, resp)
	}
}

func TestHeartbeatsAreAnsweredWhileTheMainLoopIsBusy(t *testing.T) {
	leader, follower := pair(t)
	follower.SetHeartbeatHandler(func(raft.RPC) { t.Error("Raft's handler ran off the main loop") })
	for range 20 {
		check(t, leader.beats())
	}
	if len(follower.Consumer()) == 0 || follower.LeaderSilence() == Never {
		t.Error("the follower was not told")
	}
}

func TestAnUnfitNodeSendsAndAnswersNoHeartbeat(t *testing.T) {
	for name, set := range map[string]func(*end, bool){
		"hung":   func(e *end, on bool) { e.stall.Store(int64(varint.Bool(on)) * int64(3*time.Second)) },
		"full":   func(e *end, on bool) { e.full.Store(on) },
		"failed": func(e *end, on bool) { e.failed.Store(on) },
	} {
		leader, follower := pair(t)
		for _, e := range []*end{leader, follower} {
			if set(e, true); leader.heartbeat() == nil {
				t.Errorf("a heartbeat passed a %s %s", name, e.ID)
			}
			set(e, false)
			check(t, leader.beats())
		}
	}
}

func TestAFormerLeaderSendsNoHeartbeat(t *testing.T) {
	leader, _ := pair(t)
	leader.state.Store(uint32(raft.Follower))
	if err := leader.heartbeat(); !errors.Is(err, errNotLeading) {
		t.Fatal(err)
	}
}

func TestNoVoteLeavesAFailedLog(t *testing.T) {
	candidate, voter := pair(t)
	go voter.agree(t.Context())
	voter.failed.Store(true)
	var resp raft.RequestVoteResponse
	if err := candidate.RequestVote("follower", "", &raft.RequestVoteRequest{}, &resp); err == nil || resp.Granted {
		t.Fatalf("got %+v, %v", resp, err)
	}
}

func TestAStubIsNotSent(t *testing.T) {
	_, err := encodeAppend(&raft.AppendEntriesRequest{Entries: []*raft.Log{{Index: 1}, {Index: 2, Type: stub}}})
	if !errors.Is(err, errStub) {
		t.Fatal(err)
	}
}

func TestThereIsNoPipeline(t *testing.T) {
	leader, _ := pair(t)
	if _, err := leader.AppendEntriesPipeline("follower", ""); !errors.Is(err, raft.ErrPipelineReplicationNotSupported) {
		t.Fatal(err)
	}
}

func TestAnOutageIsOneFailure(t *testing.T) {
	leader, follower := pair(t)
	follower.down.Store(true)
	failed := make(chan error, 1)
	go func() { failed <- leader.send(raft.AppendEntriesRequest{Entries: []*raft.Log{{Index: 1}}}) }()
	select {
	case err := <-failed:
		t.Fatalf("Raft was told %v while the follower was still down", err)
	case <-time.After(500 * time.Millisecond):
	}
	follower.termsAhead.Store(1) // It may have stood for election meanwhile.
	follower.down.Store(false)
	go follower.agree(t.Context())
	for deadline := time.Now().Add(20 * time.Second); len(failed) == 0; check(t, leader.beats()) {
		if time.Now().After(deadline) {
			t.Fatal("replication does not go on")
		}
	}
}

func TestOnlyNewsIsSent(t *testing.T) {
	leader, follower := pair(t)
	go follower.agree(t.Context())
	idle := raft.AppendEntriesRequest{PrevLogEntry: 3, LeaderCommitIndex: 2}
	start := time.Now()
	for range 100 {
		check(t, leader.send(idle))
	}
	sent := follower.requests.Load()
	if most := 1 + int64(time.Since(start)/repeatAfter); sent > most {
		t.Errorf("%d messages, want at most %d", sent, most)
	}
	idle.LeaderCommitIndex = 3
	if check(t, leader.send(idle)); follower.requests.Load() != sent+1 {
		t.Error("a new commit index was held back")
	}
}

func FuzzAppend(f *testing.F) {
	f.Add([]byte{5, 3, 4, 2})
	f.Add([]byte{5, 3, 4, 2, 5, 0, 2, 'h', 'i', 5, 1, 0})
	f.Add([]byte{5, 3, 4, 2, 5, 0, 200, 1})
	f.Fuzz(func(t *testing.T, message []byte) {
		req, err := decodeAppend("leader", message)
		if err != nil {
			return
		}
		parts, err := encodeAppend(req)
		check(t, err)
		again, err := decodeAppend("leader", slices.Concat(parts...))
		if check(t, err); !reflect.DeepEqual(again, req) {
			t.Fatalf("got %+v, want %+v", again, req)
		}
	})
}
