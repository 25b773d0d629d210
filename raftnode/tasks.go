package raftnode

import (
	"context"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/peer"
)

// task is work that any member can ask of each member.
type task struct {
	// Expect names a note, at whose entry the member is to keep a view.
	Expect string
	// Digest names that note again, once it is committed at or before Index.
	Digest  string
	Index   uint64
	Compact bool
}

type taskResult struct {
	Index  uint64
	Digest string
}

// assign has a member perform a task, for as long as that takes and the member stays in touch.
func (n *Node) assign(ctx context.Context, id raft.ServerID, t task) (result taskResult, err error) {
	if id == n.cluster.ID {
		return n.perform(t)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for watch.Sleep(ctx, membership.FreshFor) {
			if h, ok := n.cluster.Directory.Get(id); !ok || h.Age() > membership.LostAfter {
				return
			}
		}
	}()
	if err = n.cluster.Network.CallJSON(ctx, n.cluster.Locate(id), peer.KindTask, 0, t, &result); errors.Is(err, context.Canceled) {
		err = errors.New("it does not answer; start it")
	}
	return result, err
}

func (n *Node) perform(t task) (taskResult, error) {
	switch {
	case t.Expect != "":
		n.captures.expect(t.Expect)
		return taskResult{}, nil
	case t.Digest != "":
		return n.digest(t.Digest, t.Index)
	case t.Compact:
		return taskResult{}, n.compact()
	}
	return taskResult{}, errors.ErrUnsupported
}
