package membership

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/peer"
)

const (
	gossipEvery = 250 * time.Millisecond
	redialPause = 100 * time.Millisecond
)

// Gossip keeps a cluster's directory current.
type Gossip struct {
	*Cluster
	calling sync.Map // The peer.Target of each call under way.
}

// Answer swaps reports with a node that calls.
func (g *Gossip) Answer(r Report) (Report, error) {
	g.Directory.Put(r, "")
	return g.Report(), nil
}

// Exchange swaps reports with one node.
func (g *Gossip) Exchange(ctx context.Context, to peer.Target) error {
	var r Report
	if err := g.Network.CallJSON(ctx, to, peer.KindReport, peer.CallTimeout, g.Report(), &r); err != nil {
		return err
	}
	if to.ID != "" {
		to.Addr = ""
	}
	g.Directory.Put(r, to.Addr)
	return nil
}

// Round swaps reports with the members that are due and, if asked to, with whoever is at the peers'
// addresses. It waits for none of them.
func (g *Gossip) Round(withPeers bool) {
	for _, s := range g.Members() {
		if h, ok := g.Directory.Get(s.ID); s.ID != g.ID && (!ok || h.Age() >= gossipEvery) {
			g.call(g.Locate(s.ID))
		}
	}
	if withPeers {
		for _, addr := range g.otherPeers() {
			g.call(peer.Target{Addr: addr})
		}
	}
}

func (g *Gossip) call(to peer.Target) {
	if _, busy := g.calling.LoadOrStore(to, true); busy {
		return
	}
	g.Tasks.Go(func() {
		defer g.calling.Delete(to)
		if err := g.Exchange(g.ctx, to); err != nil {
			g.noteSilence(to, err)
			if refused := new(peer.RemoteError); errors.As(err, refused) {
				// Another node has the address: perhaps the member, emptied and without peers.
				_ = g.Exchange(g.ctx, peer.Target{Addr: to.Addr})
			}
			watch.Sleep(g.ctx, redialPause)
		}
	})
}

func (g *Gossip) noteSilence(to peer.Target, err error) {
	silence := g.Clock.Uptime()
	if h, ok := g.Directory.Get(raft.ServerID(to.ID)); ok {
		silence = h.Age()
	}
	if silence > LostAfter && !errors.Is(err, context.Canceled) {
		g.Logger.Lasting(slog.LevelWarn, "a peer does not answer", "address", to.Addr, "error", err)
	}
}
