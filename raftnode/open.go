package raftnode

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/clock"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/nodelog"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
	"github.com/keyload/keyload/raftnode/internal/transport"
)

const (
	tickEvery  = 50 * time.Millisecond
	choreEvery = 200 * time.Millisecond

	segmentsPerLog  = 8
	maxSegmentBytes = 64 << 20
)

// Open starts a member, without waiting for a cluster: see Ready.
func Open(cfg Config, newMachine func(*store.Store) Machine) (*Node, error) {
	n := &Node{cfg: cfg, done: make(chan struct{})}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if err := n.open(newMachine); err != nil {
		n.cancel()
		if n.cfg.Listener != nil {
			_ = n.cfg.Listener.Close() // The first error is the one to report.
		}
		_ = n.release()
		return nil, advise(err, cfg.Dir)
	}
	n.run()
	return n, nil
}

func (n *Node) open(newMachine func(*store.Store) Machine) error {
	if err := n.cfg.complete(); err != nil {
		return err
	}
	id, err := n.openFiles()
	if err != nil {
		return err
	}
	n.assemble(id, newMachine(n.store))
	t := transport.New(n.ctx, transport.Config{
		ID: id, Network: n.cluster.Network, Log: disks{n.log, n.replica}, Locate: n.cluster.Locate, Stage: n.replica.Stage,
		TakesSnapshot: func(id raft.ServerID, since time.Time) bool {
			h, ok := n.cluster.Directory.Get(id)
			return !ok || h.Age() < time.Since(since) && h.SnapshotRefused == ""
		},
		AwaitApplied: func(index uint64) {
			if !n.replica.Held() { // What it waits for is further on in the log.
				_ = n.barrier.waitApplied(n.ctx, index, time.Second) // It only slows the leader.
			}
		},
	})
	r, err := t.NewRaft(n.log, n.replica, n.cfg.Logger)
	if err := errors.Join(err, n.log.Err()); err != nil {
		n.cluster.Raft = r
		return err
	}
	return n.cluster.Start(r, t)
}

func (n *Node) openFiles() (id raft.ServerID, err error) {
	if n.folder, err = folder.Open(n.cfg.Dir); err != nil {
		return "", err
	}
	who, err := n.folder.Claim(n.cfg.Name)
	if err != nil {
		return "", err
	}
	if free, err := n.folder.FreeBytes(); err == nil && free < n.cfg.MinFreeBytes/4 {
		_ = n.folder.ReleaseReserve() // If that fails, checkSpace will say so.
	}
	if err := n.folder.Migrate(n.cfg.Logger); err != nil {
		return "", err
	}
	n.cfg.Store.OnFailure, n.cfg.Store.MinFreeBytes = n.fail, n.cfg.MinFreeBytes
	if n.store, err = store.Open(n.folder.Path(folder.StateDir), n.cfg.Store); err != nil {
		return "", err
	}
	if err := replica.CheckVersion(n.store.Applied(), n.cfg.MaxVersion); err != nil {
		return "", err
	}
	if id = who.ID; id == "" {
		id = peer.NewID(n.cfg.Name)
		if err := n.firstStart(id, who.Restored); err != nil {
			return "", err
		}
	}
	n.log, err = raftlog.Open(n.folder.Path(folder.LogDir), replica.Position(n.store.Applied()), raftlog.Options{
		SegmentBytes: int(min(n.cfg.LogBytes/segmentsPerLog, maxSegmentBytes)), OnFailure: n.fail,
		Overlap: func() bool { return n.cluster.NeedsFollower() },
	})
	if err == nil && n.store.Applied().Index > 0 && n.log.Stable().Get().Cluster == "" { // It was restored.
		n.log.Stable().Enroll(raftlog.Enrollment{Cluster: rand.Text()})
	}
	return id, err
}

// firstStart gives the node its ID and an empty log. It can be repeated after a crash.
func (n *Node) firstStart(id raft.ServerID, restored bool) error {
	applied := n.store.Applied()
	if restored {
		// The log starts after this entry, so whoever joins is sent the whole state.
		alone := membership.List{membership.Voter(id, n.cfg.Advertise)}.Encode()
		entry := &raft.Log{Index: applied.Index + 1, Term: applied.Term, Type: raft.LogConfiguration, Data: alone}
		if _, err := (&replica.Applier{Store: n.store}).Apply(entry, nil); err != nil {
			return err
		}
	}
	if err := errors.Join(n.store.Checkpoint(), raftlog.Create(n.folder.Path(folder.LogDir), applied.Term)); err != nil {
		return err
	}
	return n.folder.WriteIdentity(folder.Identity{ID: id})
}

// assemble makes the node's parts, of which none runs yet.
func (n *Node) assemble(id raft.ServerID, machine Machine) {
	cfg, clusterTime := &n.cfg, clock.New(n.cfg.wall)
	n.logger = &nodelog.Logger{Logger: cfg.Logger}
	n.replica = replica.New(n.ctx, replica.Config{
		Store: n.store, Machine: machine, MaxVersion: cfg.MaxVersion, Skip: cfg.Skip, SpareBytes: cfg.MinFreeBytes / 4,
		Log: n.log, Folder: n.folder, Clock: clusterTime, Logger: n.logger,
		Fail: n.fail, Failure: n.Err, OnNote: func(note string) { n.captures.take(note, n.store) },
	})
	n.cluster = membership.New(n.ctx, membership.Config{
		Self:  membership.Self{ID: id, Addr: cfg.Advertise, GRPC: cfg.GRPC, HTTP: cfg.HTTP, Release: cfg.Release, MaxVersion: cfg.MaxVersion},
		Peers: cfg.Peers, Network: peer.New(string(id), cfg.Listener, cfg.Secrets.PeerTLS()),
		Log: n.log, Clock: clusterTime, Logger: n.logger, Tasks: &n.tasks,
		Applied: n.replica.Applied, Storage: n.storage, Archive: n.archive.report,
	})
	n.archive.cluster, n.archive.enabled = n.cluster, cfg.Archives
	n.gossip = &membership.Gossip{Cluster: n.cluster}
	n.admin = &membership.Admin{Gossip: n.gossip}
	n.joiner = &membership.Joiner{Admin: n.admin, CatchUp: func() error { return n.barrier.pass(n.ctx) }}
	n.proposer = &proposer{cluster: n.cluster, replica: n.replica, queue: proposalQueue{wake: watch.NewSignal(), maxBytes: cfg.QueueBytes}}
	n.barrier = &readBarrier{cluster: n.cluster, applied: &n.replica.Index, stopped: n.done, rounds: rounds{wake: watch.NewSignal()}}
	n.divergence = &divergenceCheck{cluster: n.cluster, replica: n.replica}
	n.disk = &diskKeeper{cluster: n.cluster, replica: n.replica, archive: &n.archive, logBytes: cfg.LogBytes, minFreeBytes: cfg.MinFreeBytes}
	n.disk.proposeNote = func() { _, _ = n.proposer.note(n.ctx, "") } // It is tried again.
}

func (n *Node) storage() membership.Storage {
	return membership.Storage{LowDisk: n.disk.low.Load(), OldestErase: n.disk.oldestErase.Load(), SnapshotRefused: n.replica.Refusal()}
}

func (n *Node) run() {
	n.cluster.Network.Serve(n.handle)
	n.cluster.CompareClocks()
	n.disk.checkSpace()
	n.tasks.Go(func() { n.proposer.run(n.ctx) })
	n.tasks.Go(func() { n.barrier.run(n.ctx) })
	n.tasks.Go(n.haltWhenDone)
	n.every(tickEvery, func() { // None of these waits, not even for the disk.
		n.proposer.expire()
		n.gossip.Round(!n.joiner.Ready() || n.replica.Held())
		n.cluster.Tick()
		n.disk.tick()
		n.archive.followLeader()
	})
	n.every(tickEvery, func() {
		n.admin.Raise(n.raisingEntry)
		n.fail(n.joiner.Step())
	})
	skips := skipRecorder{cluster: n.cluster, replica: n.replica}
	n.every(choreEvery, func() { n.fail(skips.step()) })
	n.every(compareEvery, func() { n.divergence.step(n.ctx) })
	n.every(choreEvery, func() {
		n.log.SyncWatermark(n.cluster.Raft.CommitIndex())
		n.cluster.Network.Prune()
		n.cluster.Directory.Prune(n.cluster.Members())
	})
	n.every(choreEvery, n.disk.checkSpace)
	n.every(choreEvery, n.disk.trimLog)
	n.every(choreEvery, n.cluster.CheckClock)
}

// every runs a chore until the node stops. Each has a goroutine, so none waits for another.
func (n *Node) every(interval time.Duration, chore func()) {
	n.tasks.Go(func() {
		for chore(); watch.Sleep(n.ctx, interval); {
			chore()
		}
	})
}
