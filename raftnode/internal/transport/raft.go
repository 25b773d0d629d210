package transport

import (
	"context"
	"log/slog"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/raftlog"
)

const (
	// ElectionTimeout gives a new leader in two or three times as long.
	ElectionTimeout = 250 * time.Millisecond
	// commitTimeout is how soon an idle leader tells followers what is committed.
	commitTimeout = 5 * time.Millisecond
)

// NewRaft starts the library on a log and a replica. It sends nothing before Start.
//
// When the library shuts down it never answers what is under way, so all who wait for one of its
// futures must have returned by then. Its transfer of leadership must not be used either: it can
// stay marked as running after a fault, and then refuses every write. Use Campaign.
func (t *Transport) NewRaft(log *raftlog.Log, replica Replica, logger *slog.Logger) (*raft.Raft, error) {
	entries := &logStore{Log: log}
	state := stateMachine{t, replica, entries}
	return raft.NewRaft(&raft.Config{
		ProtocolVersion: raft.ProtocolVersionMax, LocalID: t.ID, Logger: libraryLogger(logger), NoLegacyTelemetry: true,
		HeartbeatTimeout: ElectionTimeout, ElectionTimeout: ElectionTimeout, LeaderLeaseTimeout: ElectionTimeout,
		CommitTimeout: commitTimeout, MaxAppendEntries: maxAppendEntries,
		SnapshotInterval: time.Hour, SnapshotThreshold: math.MaxUint64, NoSnapshotRestoreOnStart: true,
	}, state, entries, newStableStore(log), snapshotStore{replica, entries}, t)
}

// libraryLogger passes the library's messages on at the debug level. It calls each missed heartbeat
// an error, and the node reports what matters itself.
func libraryLogger(logger *slog.Logger) hclog.Logger {
	if !logger.Enabled(context.Background(), slog.LevelDebug) {
		return hclog.NewNullLogger()
	}
	return hclog.FromStandardLogger(slog.NewLogLogger(logger.Handler(), slog.LevelDebug), &hclog.LoggerOptions{Name: "raft", Level: hclog.Debug})
}
