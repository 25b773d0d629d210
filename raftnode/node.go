package raftnode

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/varint"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/peer"
	"github.com/keyload/keyload/raftnode/raftlog"
	"github.com/keyload/keyload/raftnode/transport"
)

// The requests between nodes, beside Raft's own.
const (
	kindFence = transport.FirstFreeKind + iota
	kindProbe
	kindReport
	kindTask
	kindForward = transport.FirstFreeKind + iota + peer.Once
	kindOrder
)

// Node is one running member. Its methods are safe for concurrent use.
type Node struct {
	cfg    Config
	id     raft.ServerID
	logger *slog.Logger
	warned sync.Map

	folder    *folder
	store     *store.Store
	log       *raftlog.Log
	network   *peer.Network
	transport *transport.Transport
	raft      *raft.Raft

	encoder   entryCodec // Only pump uses it.
	applier   applier
	applied   watch.Counter
	committed atomic.Pointer[configuration]
	clock     clock
	vigil     vigil // Only watch uses it.
	line      line
	rounds    rounds
	roster    roster
	captures  captures

	reignMu sync.Mutex
	reign   atomic.Pointer[reign]

	writing    chan struct{} // Held for each entry, and throughout a change of leader.
	ordering   sync.Mutex
	staging    sync.Mutex
	compacting sync.Mutex

	quorumHeard                      atomic.Pointer[time.Time]
	caughtUp, lowDisk, leaderLowDisk atomic.Bool
	leaderChanges, installs          atomic.Uint64
	freeBytes                        atomic.Int64

	// A node ends in three steps. Done closes at a failure or at Close. Then it hands over
	// leadership, and ctx ends: it is silent. Close lastly releases the files.
	done      chan struct{}
	doneOnce  sync.Once
	failure   atomic.Pointer[error]
	ctx       context.Context
	cancel    context.CancelFunc
	tasks     sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

func (n *Node) handle(r peer.Request) ([]byte, error) {
	switch r.Kind {
	case kindForward:
		return n.answerForward(r)
	case kindFence:
		return n.answerFence(r)
	case kindProbe:
		return varint.Append(nil, n.raft.CurrentTerm()), nil
	case kindReport:
		return peer.AnswerJSON(r, n.answerReport)
	case kindOrder:
		return peer.AnswerJSON(r, n.answerOrder)
	case kindTask:
		return peer.AnswerJSON(r, n.perform)
	}
	return n.transport.Handle(r)
}

// Store returns the node's store, for reading.
func (n *Node) Store() *store.Store { return n.store }

// Stats returns figures for metrics.
func (n *Node) Stats() Stats {
	return Stats{
		Leader: n.IsLeader(), Term: n.raft.CurrentTerm(),
		LastIndex: n.raft.LastIndex(), CommitIndex: n.raft.CommitIndex(), AppliedIndex: n.applied.Load(),
		LeaderChanges: n.leaderChanges.Load(), SnapshotsInstalled: n.installs.Load(),
		WaitingBytes: n.line.size(), LogBytes: n.log.Bytes(), FreeBytes: n.freeBytes.Load(),
	}
}

// Done is closed when the node has failed or is being closed. Call Close in either case.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err says why the node failed, and how to mend it. It is nil otherwise.
func (n *Node) Err() error {
	if err := n.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops the node. It does not wait, as Raft's own goroutines call it.
func (n *Node) fail(cause error) {
	if err := n.advise(cause); n.ctx.Err() == nil && n.failure.CompareAndSwap(nil, &err) {
		n.doneOnce.Do(func() { close(n.done) })
	}
}

// advise adds to an error what the operator should do about it.
func (n *Node) advise(err error) error {
	mend := fmt.Sprintf("set %s aside and start the node again with its peers, so that it copies their data; with no healthy peers, restore a backup", n.cfg.Dir)
	switch {
	case errors.Is(err, ErrRemoved):
		return fmt.Errorf("%w; to join again, set %s aside and start the node empty", err, n.cfg.Dir)
	case errors.Is(err, ErrDamaged):
		return fmt.Errorf("%w; %s", err, mend)
	case errors.Is(err, store.ErrCorrupt):
		return fmt.Errorf("%w: %w; %s", ErrDamaged, err, mend)
	case errors.Is(err, errNotApplied), errors.Is(err, store.ErrFormat):
		return fmt.Errorf("%w; if this keyload is older than the one that wrote the data, upgrade it, and otherwise %s", err, mend)
	}
	return err
}

func (n *Node) haltWhenDone() {
	<-n.done
	if n.log.Err() == nil {
		_ = n.handOver(n.ctx, anyone) // Failing that, the others hold an election.
		watch.Poll(n.ctx, transferWait, func() bool { return n.line.size() == 0 || n.reign.Load().leader == "" })
	}
	n.cancel()
	n.network.Close()
	n.line.close()
	n.log.Abandon()
}

// Close hands over leadership, stops the node and closes its store. If the disk hangs, it gives up
// waiting, and the folder stays locked until the disk answers or the process ends.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		n.doneOnce.Do(func() { close(n.done) })
		released := make(chan error, 1)
		go func() {
			<-n.ctx.Done()
			released <- n.release()
		}()
		for {
			select {
			case n.closeErr = <-released:
				return
			case <-time.After(time.Second):
				if n.log.Watch(hungAfter); errors.Is(n.log.Err(), raftlog.ErrHung) {
					n.closeErr = raftlog.ErrHung
					return
				}
			}
		}
	})
	return n.closeErr
}

// release closes as much as was opened, once ctx has ended.
func (n *Node) release() (err error) {
	if n.store != nil {
		err = n.store.Close() // First, since Raft may be waiting for it on a full disk.
	}
	if n.raft != nil {
		// Raft never answers what is under way when it shuts down, so all who wait for it go first.
		n.network.Wait()
		n.tasks.Wait()
		n.ordering.Lock()
		err = errors.Join(err, n.raft.Shutdown().Error())
		n.ordering.Unlock()
		n.log.SyncWatermark(n.raft.CommitIndex())
	}
	n.captures.discardAll()
	if n.log != nil {
		err = errors.Join(err, n.log.Close())
	}
	if n.folder != nil {
		err = errors.Join(err, n.folder.close())
	}
	return err
}
