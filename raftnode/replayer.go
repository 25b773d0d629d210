package raftnode

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/replica"
	"github.com/keyload/keyload/snapshot"
)

// A Replayer applies entries to a store outside any cluster, as a replica would.
type Replayer struct{ applier replica.Applier }

// NewReplayer starts from the state that the store has.
func NewReplayer(s *store.Store, machine Machine) *Replayer {
	return &Replayer{replica.Applier{Store: s, Machine: machine, MaxVersion: snapshot.Version}}
}

func inLog(e logentry.Applied) *raft.Log {
	return &raft.Log{Index: e.Index, Term: e.Term, Type: raft.LogType(e.Type), Data: e.Data}
}

// TimeOf returns the time that the commands of the next entry will be given.
func (r *Replayer) TimeOf(next logentry.Applied) time.Time {
	return time.Unix(0, replica.NextTime(r.applier.Store.Applied(), replica.TimeOf(inLog(next))))
}

// Apply applies the next entry, and reports whether it was decided as before, as far as that is known.
func (r *Replayer) Apply(next logentry.Applied) (agrees bool, err error) {
	_, err = r.applier.Apply(inLog(next), next.Skipped)
	return next.Checksum == 0 || next.Checksum == r.applier.Checksum(), err
}
