package raftnode

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/snapshot"
)

// Verification compares the replicas' logical content at one log entry.
type Verification struct {
	Index uint64
	// Consistent is true if every member gave a digest, and all are equal.
	Consistent bool
	Replicas   []Replica // In name order.
}

// Replica is one member's part in a Verification: a digest in hex, or why there is none.
type Replica struct{ Name, Digest, Error string }

// Verify compares all replicas' logical content at one log entry, while writes go on.
func (n *Node) Verify(ctx context.Context) (Verification, error) {
	if _, err := n.ReadBarrier(ctx); err != nil {
		return Verification{}, err
	}
	list, note := n.cluster.Members().ByName(), rand.Text()
	errs, results := make([]error, len(list)), make([]taskResult, len(list))
	list.Each(func(i int, id raft.ServerID) { _, errs[i] = n.assign(ctx, id, task{Expect: note}) })
	index, err := n.proposer.note(ctx, note)
	if err != nil {
		return Verification{}, fmt.Errorf("%w: the replicas could not be compared; try again", ErrUnavailable)
	}
	list.Each(func(i int, id raft.ServerID) {
		if errs[i] == nil {
			results[i], errs[i] = n.assign(ctx, id, task{Digest: note, Index: index})
		}
	})
	v := Verification{Consistent: true}
	for i, s := range list {
		found := Replica{Name: peer.Name(s.ID), Digest: results[i].Digest}
		if errs[i] != nil {
			found.Error = errs[i].Error()
		}
		// INVARIANT(verify-needs-all-equal): A replica that differs or is silent is not consistent.
		v.Consistent = v.Consistent && errs[i] == nil && results[i] == results[0]
		v.Index, v.Replicas = max(v.Index, results[i].Index), append(v.Replicas, found)
	}
	return v, ctx.Err()
}

func (n *Node) digest(note string, index uint64) (taskResult, error) {
	err := n.WaitApplied(n.ctx, index)
	view := n.captures.claim(note)
	if view == nil {
		return taskResult{}, errors.Join(errors.New("it did not apply the entry to compare at; try again once it has caught up"), err)
	}
	defer view.Close()
	sum, err := snapshot.Digest(view)
	if err != nil {
		return taskResult{}, advise(err, n.cfg.Dir)
	}
	return taskResult{Index: view.Applied().Index, Digest: hex.EncodeToString(sum[:])}, nil
}

// captureFor is how long a view is kept for a verification that was abandoned.
const captureFor = time.Minute

// captures holds the views of verifications under way, by their notes. A note that nobody expects,
// as when the log is applied again after a restart, costs nothing.
type captures struct {
	mu    sync.Mutex
	views map[string]*store.View
}

func (c *captures) expect(note string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.views == nil {
		c.views = map[string]*store.View{}
	}
	c.views[note] = nil
	time.AfterFunc(captureFor, func() {
		if view := c.claim(note); view != nil {
			view.Close()
		}
	})
}

func (c *captures) take(note string, s *store.Store) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if view, expected := c.views[note]; expected && view == nil {
		c.views[note], _ = s.View() // Without one, the member reports that it has no digest.
	}
}

func (c *captures) claim(note string) *store.View {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.views, note)
	return c.views[note]
}

func (c *captures) discardAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, view := range c.views {
		if view != nil {
			view.Close()
		}
	}
	c.views = nil
}
