package raftnode

import (
	"errors"
	"fmt"
	"time"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// Done is closed when the node has failed or is being closed. Call Close in either case.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err says why the node failed, and how to mend it. It is nil otherwise.
func (n *Node) Err() error {
	if err := n.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops the node, unless cause is nil. It does not wait, as Raft's own goroutines call it.
func (n *Node) fail(cause error) {
	if cause == nil {
		return
	}
	if err := advise(cause, n.cfg.Dir); n.ctx.Err() == nil && n.failure.CompareAndSwap(nil, &err) {
		n.doneOnce.Do(func() { close(n.done) })
	}
}

// advise adds to an error what the operator of the node with this folder should do about it.
func advise(err error, dir string) error {
	mend := fmt.Sprintf("set %s aside and start the node again with its peers, so that it copies their data; with no healthy peers, restore a backup", dir)
	switch bug, skippable := errors.AsType[*replica.CommandError](err); {
	case skippable:
		return fmt.Errorf("%w\nEvery member that runs this command stops, and no data is lost. Either install a keyload without the bug, "+
			"or have the cluster refuse this one command: start every member with --skip %v", err, bug.Skip)
	case disk.OutOfSpace(err):
		return fmt.Errorf("%w; nothing is lost: make room on the disk of %s, and try again", err, dir)
	case errors.Is(err, ErrRemoved):
		return fmt.Errorf("%w; to join again, set %s aside and start the node empty", err, dir)
	case errors.Is(err, ErrDamaged), errors.Is(err, replica.ErrDisagrees):
		return fmt.Errorf("%w; %s", err, mend)
	case errors.Is(err, store.ErrCorrupt):
		return fmt.Errorf("%w: %w; %s", ErrDamaged, err, mend)
	case errors.Is(err, replica.ErrNotApplied), errors.Is(err, store.ErrFormat):
		return fmt.Errorf("%w; if this keyload is older than the one that wrote the data, upgrade it, and otherwise %s", err, mend)
	}
	return err
}

func (n *Node) haltWhenDone() {
	<-n.done
	if n.log.Err() == nil {
		_ = n.cluster.HandOver(membership.Anyone) // Failing that, the others hold an election.
		watch.Poll(n.ctx, membership.HandOverWait, func() bool { return n.proposer.queue.size() == 0 || n.cluster.Leader().ID == "" })
	}
	n.cancel()
	n.cluster.Network.Close()
	n.proposer.queue.close()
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
	if c := n.cluster; c != nil && c.Raft != nil {
		c.Network.Wait() // All who wait for Raft go before it does.
		n.tasks.Wait()
		n.admin.Changing.Lock()
		err = errors.Join(err, c.Raft.Shutdown().Error())
		n.admin.Changing.Unlock()
		n.log.SyncWatermark(c.Raft.CommitIndex())
	}
	n.captures.discardAll()
	if n.log != nil {
		err = errors.Join(err, n.log.Close())
	}
	if n.folder != nil {
		err = errors.Join(err, n.folder.Close())
	}
	return err
}
