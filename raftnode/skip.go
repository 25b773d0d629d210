package raftnode

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/raftnode/internal/membership"
	"github.com/keyload/keyload/raftnode/internal/replica"
)

// Skip names a command that panics, by the two numbers in the error of the node that it stopped.
type Skip = logentry.Skip

// skipRecorder gets a skip that the operator has asked for into the log. Only a leader that is held
// at the command itself records it: one that has run the command has answered its caller.
type skipRecorder struct {
	cluster *membership.Cluster
	replica *replica.Replica
	// passedSince is when the cluster was first seen to have gone on without the skip.
	passedSince time.Time
}

// step returns an error if the skip that the replica waits for will not come.
func (s *skipRecorder) step() error {
	c := s.cluster
	skip, wanted := s.replica.WantedSkip()
	if !wanted {
		s.passedSince = time.Time{}
		return nil
	}
	before, past := s.countVoters(skip.Entry)
	quorum := membership.Quorum(c.Members().Voters())
	// INVARIANT(skip-needs-a-held-majority): A command that a majority has run is never taken back.
	if c.IsLeader() && before >= quorum {
		_ = c.Raft.Apply(replica.SkipEntry(s.replica.Applied().ClusterVersion(), skip), 0).Error() // The next step tries again.
		return nil
	}
	c.Logger.Lasting(slog.LevelWarn, "waiting for a leader to record the skip; a majority of the members needs the same flag", "skip", skip.String())
	leader, known := c.Directory.Get(c.Leader().ID)
	switch {
	case past < quorum && (!known || leader.Applied < skip.Entry):
		s.passedSince = time.Time{}
	case s.passedSince.IsZero():
		s.passedSince = time.Now()
	case time.Since(s.passedSince) > membership.LostAfter: // Had they skipped it, the record would be here by now.
		return fmt.Errorf("%w: the command %v panics here, but other members have run it, so it cannot be skipped", replica.ErrDisagrees, skip)
	}
	return nil
}

// countVoters counts those that have just said that they are before an entry, and those that are past it.
func (s *skipRecorder) countVoters(entry uint64) (before, past int) {
	for _, id := range s.cluster.Members().Voters() {
		switch h, ok := s.cluster.LastReport(id); {
		case !ok:
		case h.Applied >= entry:
			past++
		case h.Fresh():
			before++
		}
	}
	return before, past
}
