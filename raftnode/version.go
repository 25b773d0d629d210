package raftnode

import "github.com/keyload/keyload/raftnode/internal/replica"

// Version is the cluster's version, as far as this node has applied the log. It costs next to nothing.
func (n *Node) Version() uint32 { return n.replica.Applied().ClusterVersion() }

// HoldingBack names the members that keep the cluster from reaching a version: those whose keyload
// is too old, and those that have not lately been heard from.
func (n *Node) HoldingBack(version uint32) (older, silent []string) {
	return n.cluster.HoldingBack(version)
}

// raisingEntry is empty: its header says all.
func (n *Node) raisingEntry(version uint32) []byte {
	return new(replica.Codec).Encode(replica.Header{Version: version, Time: n.cluster.Clock.Now()}, nil)
}
