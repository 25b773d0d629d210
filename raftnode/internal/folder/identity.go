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
)

// format is that of the folder, not the version of its cluster. The first release had format 1.
const format = 2

// Identity is the content of IdentityFile.
type Identity struct {
	// Format has an older keyload stop before it opens any other file.
	Format uint32 `json:"format"`
	// ID is set once all other files exist. From then on, one that is missing is damage.
	ID raft.ServerID `json:"id,omitempty"`
	// Restored says that the state came from a backup, and has not been served yet.
	Restored bool `json:"restored,omitempty"`
	// Check repeats ID, so that a damaged one is not taken for another node's.
	Check raft.ServerID `json:"check,omitempty"`
}

func (who Identity) hasState() bool { return who.ID != "" || who.Restored }

func (f *Folder) readIdentity() (Identity, error) {
	var who Identity
	content, err := os.ReadFile(f.Path(IdentityFile))
	if err != nil {
		return who, err
	}
	if json.Unmarshal(content, &who) != nil || who.Format == 0 {
		return who, fmt.Errorf("%w: %s cannot be read", raftlog.ErrDamaged, f.Path(IdentityFile))
	}
	if who.Format > format {
		return who, fmt.Errorf("the data folder %s has format %d, and this keyload knows up to format %d; run the keyload that wrote it, or a newer one", f.dir, who.Format, format)
	}
	if who.Check != who.ID {
		return who, fmt.Errorf("%w: %s contradicts itself", raftlog.ErrDamaged, f.Path(IdentityFile))
	}
	state := f.Path(StateDir)
	if who.Format < format {
		state = f.Path(format1State)
	}
	if _, err := os.Stat(state); who.hasState() && errors.Is(err, fs.ErrNotExist) {
		return who, fmt.Errorf("%w: %s is missing", raftlog.ErrDamaged, state)
	}
	return who, nil
}

// WriteIdentity replaces the identity, durably.
func (f *Folder) WriteIdentity(who Identity) error {
	who.Format, who.Check = format, who.ID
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
	case !who.hasState(): // A first start was cut short.
		err = os.RemoveAll(f.Path(StateDir))
	}
	f.identity = who
	return who, errors.Join(err, os.RemoveAll(f.Path(IncomingDir)), f.syncAll())
}
