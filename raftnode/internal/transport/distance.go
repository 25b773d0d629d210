package transport

import (
	"time"

	"github.com/hashicorp/raft"
)

// maxPatience bounds how long a member that is far away may be silent.
const maxPatience = 16 * ElectionTimeout

// Patience is how long a member may be silent before it counts as gone: ElectionTimeout, doubled until it
// is three round trips.
func (t *Transport) Patience(id raft.ServerID) time.Duration {
	patience := ElectionTimeout
	for trip := t.Network.RoundTrip(t.Locate(id).Addr); patience < min(3*trip, maxPatience); {
		patience *= 2
	}
	return patience
}

// heartbeat answers for a distant follower while the real answer is on its way. Raft's leader steps down
// after ElectionTimeout without answers, and that cannot be changed while it runs. No commit and no read
// rests on the answer to a heartbeat.
func (t *Transport) heartbeat(id raft.ServerID, f *follower, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	patience := t.Patience(id)
	if patience == ElectionTimeout {
		return t.sendAppend(id, f, req, resp)
	}
	if f.beating.CompareAndSwap(false, true) {
		go func(req raft.AppendEntriesRequest) {
			defer f.beating.Store(false)
			_ = t.sendAppend(id, f, &req, new(raft.AppendEntriesResponse)) // A failure shows as silence.
		}(*req)
	}
	// INVARIANT(distant-leader-steps-down): A leader that hears from no majority gives up, however far they are.
	if min(f.heard.age(), time.Since(f.since)) > patience {
		return errSilent
	}
	*resp = raft.AppendEntriesResponse{Term: req.Term, Success: true}
	return t.ready()
}
