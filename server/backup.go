package server

import (
	"context"
	"io"
	"path/filepath"
	"time"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode"
	"github.com/keyload/keyload/snapshot"
)

// BackupInfo describes a backup.
type BackupInfo struct {
	Incarnation string `json:"incarnation"`
	Position    uint64 `json:"position"`
	// Bytes is the size of the backup.
	Bytes int64 `json:"bytes"`
	// Counts says how many it holds of each kind of thing, such as "events".
	Counts map[string]uint64 `json:"counts"`
}

// FolderBackup says how a stopped node's backup may differ from what its cluster acknowledged.
type FolderBackup struct {
	// Unconfirmed counts the log entries included that the node did not know to be committed.
	Unconfirmed uint64
	// Missing counts the entries that the node once held, and has lost to damage.
	Missing uint64
}

// BackupFolder writes a backup of a stopped node's state and whole log, and leaves the folder
// unchanged. It leaves out those of the commands to skip that panic.
func BackupFolder(w io.Writer, data string, skip ...raftnode.Skip) (FolderBackup, error) {
	info, err := raftnode.Backup(w, data, skip, func(s *store.Store) raftnode.Machine { return fsm.New(s) })
	return FolderBackup{info.Unconfirmed, info.Missing}, err
}

// VerifyBackup checks every byte of a backup.
func VerifyBackup(r io.Reader) (BackupInfo, error) {
	var census fsm.Census
	info, err := snapshot.Verify(r, census.Add)
	if err != nil {
		return BackupInfo{}, err
	}
	return BackupInfo{Incarnation: census.Incarnation, Position: census.Position, Bytes: info.Bytes, Counts: map[string]uint64{
		"partitions": census.Partitions, "streams": census.Streams, "events": census.Events,
		"documents": census.Documents, "messages": census.Messages, "principals": census.Principals,
	}}, nil
}

// Restore makes data, which must be empty or absent, the folder of a paused cluster of one, with
// new secrets in data/secrets. It returns the new incarnation, and leaves nothing if it fails.
func Restore(r io.Reader, data string) (incarnation string, err error) {
	return restore(raftnode.FromSnapshot(r), data)
}

// RestoreArchive is Restore for a state that an archive holds.
func RestoreArchive(ctx context.Context, r *archive.Reader, target archive.Target, data string) (incarnation string, restored archive.Restored, err error) {
	incarnation, err = restore(func(statePath, scratchPath string) (err error) {
		restored, err = r.Restore(ctx, target, statePath, scratchPath)
		return err
	}, data)
	return incarnation, restored, err
}

func restore(source raftnode.Source, data string) (incarnation string, err error) {
	var identity fsm.Identity
	_, err = raftnode.Restore(source, data, func(tx *store.Txn, takenAt time.Time, staging string) error {
		dir := filepath.Join(staging, raftnode.SecretsDir)
		if err := secrets.Init(dir); err != nil {
			return err
		}
		made, err := secrets.Load(dir)
		if err != nil {
			return err
		}
		identity = newIdentity(made.AdminKey)
		return fsm.Reincarnate(tx, takenAt, identity)
	})
	if err != nil {
		return "", err
	}
	return identity.Incarnation, nil
}
