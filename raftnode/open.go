package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/peer"
	"github.com/keyload/keyload/raftnode/raftlog"
	"github.com/keyload/keyload/raftnode/transport"
)

const (
	// electionTimeout gives a new leader in two or three times as long.
	electionTimeout = 250 * time.Millisecond
	// commitTimeout is how soon an idle leader tells followers what is committed.
	commitTimeout = 5 * time.Millisecond

	defaultLogBytes     int64 = 256 << 20
	defaultMinFreeBytes int64 = 256 << 20
	segmentsPerLog            = 8
	maxSegmentBytes           = 64 << 20
)

// Open starts a member, without waiting for a cluster: see Ready.
func Open(cfg Config, newMachine func(*store.Store) Machine) (*Node, error) {
	n := &Node{
		cfg: cfg, done: make(chan struct{}), writing: make(chan struct{}, 1),
		clock: clock{start: time.Now()}, line: line{wake: watch.NewSignal()}, rounds: rounds{wake: watch.NewSignal()},
		roster: roster{reports: map[raft.ServerID]*heard{}, answered: map[string]*heard{}},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.reign.Store(&reign{ctx: n.ctx, end: func() {}})
	err := n.cfg.complete()
	if err == nil {
		n.logger, n.clock.wall = n.cfg.Logger, n.cfg.wall
		err = n.openFiles(newMachine)
	}
	if err == nil {
		err = n.startRaft()
	}
	if err != nil {
		n.cancel()
		if n.cfg.Listener != nil {
			_ = n.cfg.Listener.Close() // The first error is the one to report.
		}
		_ = n.release()
		return nil, n.advise(err)
	}
	n.network.Serve(n.handle)
	n.compareClocks()
	n.checkDisk()
	n.tasks.Go(n.pump)
	n.tasks.Go(n.runRounds)
	n.tasks.Go(n.haltWhenDone)
	n.every(watchEvery, n.watch)
	n.every(watchEvery, n.settle)
	n.every(choreEvery, n.tidy)
	n.every(choreEvery, n.trimLog)
	n.every(choreEvery, n.checkClock)
	return n, nil
}

// complete checks the settings, fills in the defaults, and takes the port.
func (c *Config) complete() (err error) {
	if c.Name == "" || c.Dir == "" || c.Secrets == nil {
		return errors.New("a node needs a name, a data folder and secrets")
	}
	for _, addr := range c.Peers {
		if _, port, err := net.SplitHostPort(addr); err != nil || port == "" {
			return fmt.Errorf("the peer %q is not an address; write it as host:port", addr)
		}
	}
	if c.Listener == nil {
		if c.Listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", cmp.Or(c.Bind, "127.0.0.1:0")); err != nil {
			return fmt.Errorf("take the Raft port: %w; stop what uses it, or choose another address", err)
		}
	}
	c.Advertise = cmp.Or(c.Advertise, c.Listener.Addr().String())
	host, _, err := net.SplitHostPort(c.Advertise)
	if err != nil || len(c.otherPeers()) > 0 && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return fmt.Errorf("other members cannot dial %q; advertise a host name or address of this machine", c.Advertise)
	}
	if c.wall == nil {
		c.wall = fault.Now
	}
	c.Format = max(c.Format, 1)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	c.LogBytes = cmp.Or(c.LogBytes, fault.Tune("log-bytes", defaultLogBytes))
	c.MinFreeBytes = cmp.Or(c.MinFreeBytes, fault.Tune("min-free-bytes", defaultMinFreeBytes))
	return nil
}

func (n *Node) openFiles(newMachine func(*store.Store) Machine) (err error) {
	if n.folder, err = makeFolder(n.cfg.Dir); err != nil {
		return err
	}
	who, err := n.folder.claim(n.cfg.Name)
	if err != nil {
		return err
	}
	n.cfg.Store.OnFailure = n.fail
	if n.store, err = store.Open(n.folder.path(stateFile), n.cfg.Store); err != nil {
		return err
	}
	if n.id = who.ID; n.id == "" {
		if err := n.firstStart(who.Restored); err != nil {
			return err
		}
	}
	n.log, err = raftlog.Open(n.folder.path(logDir), position(n.store.Applied()), raftlog.Options{
		SegmentBytes: int(min(n.cfg.LogBytes/segmentsPerLog, maxSegmentBytes)), OnFailure: n.fail, Overlap: n.needsFollower,
	})
	if err != nil {
		return err
	}
	if n.store.Applied().Index > 0 && n.log.Stable().Standing().Cluster == "" { // It was restored.
		n.log.Stable().SetStanding(raftlog.Standing{Cluster: newClusterID()})
	}
	n.applier = applier{store: n.store, machine: newMachine(n.store)}
	n.advance()
	return nil
}

// needsFollower reports whether this node leads, and can commit nothing without another's answer.
func (n *Node) needsFollower() bool {
	// INVARIANT(sync-overlaps-only-replication): A follower, or a leader that votes alone, syncs an
	// entry before it does anything else with it.
	return n.reign.Load().leader == n.id && len(n.members().voters()) > 1
}

// firstStart gives the node its ID and an empty log. It can be repeated after a crash.
func (n *Node) firstStart(restored bool) error {
	n.id = newID(n.cfg.Name)
	mark := n.store.Applied()
	if restored {
		// The log starts after this entry, so whoever joins is sent the whole state.
		alone := raft.EncodeConfiguration(raft.Configuration{Servers: members{voter(n.id, n.cfg.Advertise)}})
		entry := &raft.Log{Index: mark.Index + 1, Term: mark.Term, Type: raft.LogConfiguration, Data: alone}
		if _, err := (&applier{store: n.store}).apply(entry); err != nil {
			return err
		}
	}
	if err := errors.Join(n.store.Checkpoint(), raftlog.Create(n.folder.path(logDir), mark.Term)); err != nil {
		return err
	}
	return n.folder.writeIdentity(identity{ID: n.id})
}

func (n *Node) startRaft() (err error) {
	n.network = peer.New(string(n.id), n.cfg.Listener, n.cfg.Secrets.PeerTLS())
	n.transport = transport.New(n.ctx, transport.Config{
		ID: n.id, Network: n.network, Log: disks{n.log, &n.applier}, Locate: n.locate, Stage: n.stageSnapshot,
		AwaitApplied: func(index uint64) { _ = n.waitApplied(n.ctx, index, time.Second) }, // It only slows the leader.
	})
	n.raft, err = raft.NewRaft(&raft.Config{
		ProtocolVersion: raft.ProtocolVersionMax, LocalID: n.id, Logger: libraryLogger(n.logger), NoLegacyTelemetry: true,
		HeartbeatTimeout: electionTimeout, ElectionTimeout: electionTimeout, LeaderLeaseTimeout: electionTimeout,
		CommitTimeout: commitTimeout, MaxAppendEntries: transport.MaxAppendEntries,
		SnapshotInterval: time.Hour, SnapshotThreshold: math.MaxUint64, NoSnapshotRestoreOnStart: true,
	}, stateMachine{n}, n.log, n.log.Stable(), snapshots{n}, n.transport)
	if err := errors.Join(err, n.log.Err()); err != nil {
		return err
	}
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			n.noteLeader()
		}
		return false
	}))
	n.noteLeader()
	n.transport.Start(n.raft)
	if slices.Equal(n.members().voters(), []raft.ServerID{n.id}) {
		return n.transport.Campaign(n.id) // There is no leader to wait for.
	}
	return nil
}
