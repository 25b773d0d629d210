package folder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"

	"github.com/keyload/keyload/raftnode/internal/peer"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/snapshot"
)

// Identity is the content of IdentityFile.
type Identity struct {
	// Version is the cluster's, so that an older keyload stops before it opens any other file.
	Version uint32 `json:"format"`
	// ID is set once all other files exist. From then on, one that is missing is damage.
	ID raft.ServerID `json:"id,omitempty"`
	// Restored says that the state came from a backup, and has not been served yet.
	Restored bool `json:"restored,omitempty"`
	// Check repeats ID, so that a damaged one is not taken for another node's.
	Check raft.ServerID `json:"check,omitempty"`
}

func (f *Folder) readIdentity() (Identity, error) {
	var who Identity
	content, err := os.ReadFile(f.Path(IdentityFile))
	if err != nil {
		return who, err
	}
	if json.Unmarshal(content, &who) != nil || who.Version == 0 {
		return who, fmt.Errorf("%w: %s cannot be read", raftlog.ErrDamaged, f.Path(IdentityFile))
	}
	if who.Version > snapshot.Version {
		return who, fmt.Errorf("the data folder %s has version %d, and this keyload supports up to version %d; run the keyload that wrote it, or a newer one", f.dir, who.Version, snapshot.Version)
	}
	if who.Check != who.ID {
		return who, fmt.Errorf("%w: %s contradicts itself", raftlog.ErrDamaged, f.Path(IdentityFile))
	}
	if who.ID != "" || who.Restored {
		if info, err := os.Stat(f.Path(StateFile)); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
			return who, fmt.Errorf("%w: %s is missing or empty", raftlog.ErrDamaged, f.Path(StateFile))
		}
	}
	return who, nil
}

// WriteIdentity replaces the identity, durably.
func (f *Folder) WriteIdentity(who Identity) error {
	who.Version, who.Check = max(who.Version, 1), who.ID
	content, err := json.Marshal(who)
	if err != nil {
		return err
	}
	if err := f.lock.Sync(); err != nil { // The files that the identity vouches for come first.
		return err
	}
	if err := renameio.WriteFile(f.Path(IdentityFile), append(content, '\n'), 0o600, renameio.WithTempDir(f.dir)); err != nil {
		return err
	}
	f.identity = who
	return f.lock.Sync()
}

// SetVersion writes the cluster's version into the identity, if it has risen.
func (f *Folder) SetVersion(version uint32) error {
	who := f.identity
	// INVARIANT(folder-shows-the-version): An older keyload refuses a folder from the raise on.
	if version <= who.Version {
		return nil
	}
	who.Version = version
	return f.WriteIdentity(who)
}

// Claim returns the identity of the folder, after making sure that the named node may use it.
func (f *Folder) Claim(name string) (Identity, error) {
	who, err := f.readIdentity()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// INVARIANT(foreign-folder-untouched): A folder with other content is never written to.
		if err := f.holdsOnly(SecretsDir); err != nil {
			return who, fmt.Errorf("%w but no %s, so it is not a keyload data folder; name an empty folder or a new one", err, IdentityFile)
		}
		return who, f.WriteIdentity(who)
	case err != nil:
		return who, err
	case who.ID != "" && peer.Name(who.ID) != name:
		return who, fmt.Errorf("the data folder %s belongs to the node %q, not %q; start it under that name, or name another folder", f.dir, peer.Name(who.ID), name)
	case who.ID == "" && !who.Restored: // A first start was cut short.
		err = os.RemoveAll(f.Path(StateFile))
	}
	f.identity = who
	return who, errors.Join(err, os.RemoveAll(f.Path(IncomingDir)), f.syncAll())
}
