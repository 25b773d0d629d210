package raftnode

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/peer"
)

const (
	gossipEvery = 250 * time.Millisecond
	// freshFor is how long a report counts as current.
	freshFor = time.Second
	// lostAfter is how long a member may be silent before it is reported, and waits for it end.
	lostAfter = 5 * time.Second
)

// report is what nodes tell each other about themselves, a few times a second and outside the log.
type report struct {
	ID                        raft.ServerID
	Raft, GRPC, HTTP, Version string
	Format                    uint32
	// Cluster is the cluster that the node is in or, while it is Empty, means to be in.
	Cluster string
	Empty   bool
	Term    uint64
	// Leader is who the node believes to lead.
	Leader  peer.Target
	Applied uint64
	// Members is the configuration that the node has applied, at ConfigIndex.
	Members     members
	ConfigIndex uint64
	Clock       int64
	LowDisk     bool
}

// heard is a report and when it came.
type heard struct {
	report
	at time.Time
}

func (h *heard) fresh() bool { return time.Since(h.at) < freshFor }

// wallNanos is what the node's wall clock reads now, less the time that the report took.
func (h *heard) wallNanos() int64 { return h.Clock + int64(time.Since(h.at)) }

// roster holds the last report of each node.
type roster struct {
	mu      sync.RWMutex
	reports map[raft.ServerID]*heard
	// answered holds who last answered at an address that was dialled without an ID.
	answered map[string]*heard
	calling  sync.Map // The peer.Target of each call under way.
}

func (r *roster) get(id raft.ServerID) (*heard, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	h, ok := r.reports[id]
	return h, ok
}

func (r *roster) at(addr string) (*heard, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	h, ok := r.answered[addr]
	return h, ok && h.fresh()
}

func (r *roster) fresh() []*heard {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(r.reports)), func(h *heard) bool { return !h.fresh() })
}

func (r *roster) put(rep report, dialled string) {
	h := &heard{rep, time.Now()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reports[rep.ID] = h
	if dialled != "" {
		r.answered[dialled] = h
	}
}

// prune forgets the nodes that are neither members nor lately heard.
func (r *roster) prune(m members) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.reports, func(id raft.ServerID, h *heard) bool {
		_, member := m.find(id)
		return !member && time.Since(h.at) > time.Minute
	})
}

func (n *Node) report() report {
	committed := n.committed.Load()
	rep := report{
		ID: n.id, Raft: n.cfg.Advertise, GRPC: n.cfg.GRPC, HTTP: n.cfg.HTTP, Version: n.cfg.Version, Format: n.cfg.Format,
		Cluster: n.log.Stable().Standing().Cluster, Empty: n.raft.LastIndex() == 0, Term: n.raft.CurrentTerm(),
		Applied: n.applied.Load(), Members: committed.members, ConfigIndex: committed.index,
		Clock: n.clock.wallNanos(), LowDisk: n.lowDisk.Load(),
	}
	if leader := n.reign.Load().leader; leader == n.id {
		rep.Leader = peer.Target{ID: string(n.id), Addr: n.cfg.Advertise}
	} else if leader != "" {
		rep.Leader = n.locate(leader)
	}
	return rep
}

func (n *Node) answerReport(rep report) (report, error) {
	n.roster.put(rep, "")
	return n.report(), nil
}

// exchange swaps reports with one node.
func (n *Node) exchange(ctx context.Context, to peer.Target) (rep report, err error) {
	if err := n.network.CallJSON(ctx, to, kindReport, peer.CallTimeout, n.report(), &rep); err != nil {
		return rep, err
	}
	if to.ID != "" {
		to.Addr = ""
	}
	n.roster.put(rep, to.Addr)
	return rep, nil
}

// gossip swaps reports with the members and, while this node has no place among them or no leader,
// with whoever is at the peers' addresses. It waits for none of them.
func (n *Node) gossip() {
	var targets []peer.Target
	for _, s := range n.members() {
		if h, ok := n.roster.get(s.ID); s.ID != n.id && (!ok || time.Since(h.at) >= gossipEvery) {
			targets = append(targets, n.locate(s.ID))
		}
	}
	if !n.Ready() {
		for _, addr := range n.cfg.otherPeers() {
			targets = append(targets, peer.Target{Addr: addr})
		}
	}
	for _, to := range targets {
		if _, busy := n.roster.calling.LoadOrStore(to, true); !busy {
			n.tasks.Go(func() {
				defer n.roster.calling.Delete(to)
				if _, err := n.exchange(n.ctx, to); err != nil {
					n.noteSilence(to, err)
					if refused := new(peer.RemoteError); errors.As(err, refused) {
						// Another node has the address: perhaps the member, emptied and without peers.
						_, _ = n.exchange(n.ctx, peer.Target{Addr: to.Addr})
					}
					watch.Sleep(n.ctx, 2*watchEvery)
				}
			})
		}
	}
}

func (n *Node) noteSilence(to peer.Target, err error) {
	since := n.clock.start
	if h, ok := n.roster.get(raft.ServerID(to.ID)); ok {
		since = h.at
	}
	if time.Since(since) > lostAfter && !errors.Is(err, context.Canceled) {
		n.warn("a peer does not answer", "address", to.Addr, "error", err)
	}
}

// Format is the newest format of commands that every member can apply. A member that has not been
// heard from since this node started counts as knowing only the first.
func (n *Node) Format() uint32 {
	format := n.cfg.Format
	if format == 1 {
		return 1
	}
	for _, s := range n.members() {
		if s.ID == n.id {
			continue
		}
		h, ok := n.roster.get(s.ID)
		if !ok {
			return 1
		}
		// INVARIANT(format-waits-for-all): A format is in use only once every member can read it.
		format = min(format, h.Format)
	}
	return format
}

// LowDisk reports whether this node or the leader is short of disk space.
func (n *Node) LowDisk() bool { return n.lowDisk.Load() || n.leaderLowDisk.Load() }
