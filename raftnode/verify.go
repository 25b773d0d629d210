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
	"github.com/keyload/keyload/snapshot"
)

// Verify compares all replicas' logical content at one log entry, while writes go on.
func (n *Node) Verify(ctx context.Context) (Verification, error) {
	if _, err := n.ReadBarrier(ctx); err != nil {
		return Verification{}, err
	}
	list, note := n.members().byName(), rand.Text()
	errs, results := make([]error, len(list)), make([]taskResult, len(list))
	eachMember(list, func(i int, id raft.ServerID) { _, errs[i] = n.assign(ctx, id, task{Expect: note}) })
	_, index, err := n.propose(ctx, item{data: []byte(note), note: true})
	if err != nil {
		return Verification{}, fmt.Errorf("%w: the replicas could not be compared; try again", ErrUnavailable)
	}
	eachMember(list, func(i int, id raft.ServerID) {
		if errs[i] == nil {
			results[i], errs[i] = n.assign(ctx, id, task{Digest: note, Index: index})
		}
	})
	v := Verification{Consistent: true}
	for i, s := range list {
		replica := Replica{Name: nameOf(s.ID), Digest: results[i].Digest}
		if errs[i] != nil {
			replica.Error = errs[i].Error()
		}
		// INVARIANT(verify-needs-all-equal): A replica that differs or is silent is not consistent.
		v.Consistent = v.Consistent && errs[i] == nil && results[i] == results[0]
		v.Index, v.Replicas = max(v.Index, results[i].Index), append(v.Replicas, replica)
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
		return taskResult{}, n.advise(err)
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
