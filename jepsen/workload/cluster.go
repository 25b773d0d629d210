package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/jepsen/rig"
)

// Probe makes one write through a node, and gives the cluster's status as that node sees it.
func (s Session) Probe(ctx context.Context, n *rig.Node) (*commands.ClusterStatus, error) {
	s = s.on(s.endpoints[slices.Index(s.rig.Nodes, n)])
	write := &commands.CommitRequest{Meta: s.command(), Mutations: []*commands.Mutation{appendTo("probes", n.Name)}}
	if _, err := Try(ctx, s, commands.OpCommit, write); err != nil {
		return nil, err
	}
	return Try(ctx, s, commands.OpGetClusterStatus, &commands.PlainRequest{})
}

// Verify requires every replica to hold the same state, and never to have reported otherwise. One that
// gives no digest is asked again.
func (s Session) Verify(ctx context.Context) error {
	for {
		report, err := Try(ctx, s, commands.OpVerifyCluster, &commands.PlainRequest{})
		silent := slices.ContainsFunc(report.Replicas, func(r *commands.Replica) bool { return r.Error != "" })
		if (undecided(err) || silent) && Sleep(ctx, 200*time.Millisecond) == nil {
			continue
		}
		if err == nil && (!report.Consistent || len(report.Replicas) != len(s.rig.Nodes)) {
			return fmt.Errorf("divergence: cluster/verify found %v", report.Replicas)
		}
		if i := slices.IndexFunc(s.rig.Nodes, (*rig.Node).Diverged); i >= 0 {
			return fmt.Errorf("divergence: see %s", s.rig.Nodes[i].LogPath)
		}
		return err
	}
}
