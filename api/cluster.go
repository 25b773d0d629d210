package api

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/raftnode"
	"github.com/keyload/keyload/snapshot"
)

// changeTimeout bounds a change of membership or leadership.
const changeTimeout = 30 * time.Second

func (r *Request) cluster(ctx context.Context) ([]byte, error) {
	s := r.service
	if err := r.admit(ctx, 0); err != nil {
		return nil, err
	}
	var reply commands.Message
	var err error
	switch r.call.Op {
	case commands.OpGetClusterStatus.Operation:
		reply, err = s.status()
	case commands.OpRemoveMember.Operation:
		reply, err = s.change(ctx, s.node.Remove, r.call.Request.(*commands.RemoveMemberRequest).Name)
	case commands.OpTransferLeadership.Operation:
		reply, err = s.change(ctx, s.node.Transfer, r.call.Request.(*commands.TransferRequest).Name)
	case commands.OpVerifyCluster.Operation:
		reply, err = s.verify(ctx)
	case commands.OpCompactCluster.Operation:
		reply, err = s.compact(ctx)
	default:
		err = commands.FormatUnsupported.Errorf("this node does not serve %s; upgrade it", r.call.Op.Name)
	}
	if err != nil {
		return nil, err
	}
	return r.call.Encoding.Append(nil, reply), nil
}

// admit checks the caller of an operation that the state machine does not serve. The status is
// needed most when there is no leader, so it alone does without one.
func (r *Request) admit(ctx context.Context, onCluster fsm.Permission) error {
	s := r.service
	if r.call.Op == commands.OpGetClusterStatus.Operation {
		s.tryReadBarrier(ctx)
	} else if _, err := s.node.ReadBarrier(ctx); err != nil {
		return err
	}
	// INVARIANT(cluster-needs-admin): Only admin changes or checks the cluster, and a backup needs its permission.
	return s.machine.Admit(r.call, onCluster)
}

func (s *Service) status() (*commands.ClusterStatus, error) {
	members, err := s.members.status(s.node)
	if err != nil {
		return nil, err
	}
	state, err := s.machine.Status()
	if err != nil {
		return nil, err
	}
	status := &commands.ClusterStatus{
		Cut:    &commands.Cut{Incarnation: state.Incarnation, Position: state.Position},
		Paused: state.Paused, Leader: members.Leader, ClusterVersion: s.node.Version(), Archive: showArchive(s.node.Archive()),
	}
	for _, m := range members.Members {
		member := &commands.Member{
			Name: m.Name, Voter: m.Voter, Grpc: m.GRPC, Http: m.HTTP, Raft: m.Raft,
			Version: m.Release, Reachable: m.Reachable, Lag: m.Lag, MaxClusterVersion: m.MaxVersion, SnapshotRefused: m.SnapshotRefused,
		}
		if m.OldestErase != 0 {
			member.OldestUnfinishedErase = timestamppb.New(time.Unix(0, m.OldestErase))
		}
		if m.Diverged != 0 {
			member.DivergedAt = &m.Diverged
		}
		status.Members = append(status.Members, member)
	}
	return status, nil
}

func (s *Service) change(ctx context.Context, apply func(context.Context, string) error, name string) (*commands.ClusterStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	err := apply(ctx, name)
	if errors.Is(err, raftnode.ErrUnknown) || err != nil && ctx.Err() != nil {
		err = commands.UnknownWriteOutcome.Errorf("the change may have been made (%v); cluster/status shows whether it was", err)
	}
	if err != nil {
		return nil, err
	}
	s.tryReadBarrier(ctx)
	return s.status()
}

func (s *Service) verify(ctx context.Context) (*commands.Verification, error) {
	found, err := s.node.Verify(ctx)
	verification := &commands.Verification{Consistent: found.Consistent}
	for _, replica := range found.Replicas {
		verification.Replicas = append(verification.Replicas, &commands.Replica{Name: replica.Name, Digest: replica.Digest, Error: replica.Error})
	}
	return verification, err
}

func (s *Service) compact(ctx context.Context) (*commands.Compaction, error) {
	before, err := s.members.status(s.node)
	if err != nil {
		return nil, err
	}
	missed, err := s.node.Compact(ctx)
	compaction := new(commands.Compaction)
	for _, m := range missed {
		compaction.Missed, compaction.Causes = append(compaction.Missed, m.Name), append(compaction.Causes, m.Cause)
	}
	for _, member := range before.Members {
		if !slices.Contains(compaction.Missed, member.Name) {
			compaction.Compacted = append(compaction.Compacted, member.Name)
		}
	}
	return compaction, err
}

// These stand in for what the catalog has no operation for.
var backupOp, monitorOp = standIn("backup"), standIn("monitor")

func standIn(name string) *commands.Operation {
	op := *commands.OpGetClusterStatus.Operation
	op.Name = name
	return &op
}

// Backup writes one consistent cut of everything. The request is a PlainRequest in protobuf.
func (s *Service) Backup(ctx context.Context, caller Caller, request []byte, w io.Writer) error {
	r, err := s.Accept(Call{Op: backupOp, Caller: caller, Body: request})
	if err == nil {
		_, err = r.finish(nil, r.backup(ctx, w))
	}
	return err
}

func (r *Request) backup(ctx context.Context, w io.Writer) error {
	if err := r.admit(ctx, fsm.MayBackUp); err != nil {
		return err
	}
	view, err := r.service.node.Store().SavedView()
	if err != nil {
		return err
	}
	defer view.Close()
	_, err = snapshot.Write(w, view)
	return err
}
