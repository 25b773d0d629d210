package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/fault"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/store/format1"
)

const progressEvery = 5 * time.Second

// Migrate brings a claimed folder to the present format. Until the identity says so, the old store
// is the one that counts, and the first release can still take the folder back.
func (f *Folder) Migrate(logger *slog.Logger) error {
	if f.identity.Format < format {
		if f.identity.hasState() {
			if err := f.migrateStore(logger); err != nil {
				return err
			}
		}
		fault.Point("before-migrated")
		if err := f.WriteIdentity(f.identity); err != nil {
			return err
		}
		fault.Point("after-migrated")
	}
	if err := os.Remove(f.Path(format1State)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f *Folder) migrateStore(logger *slog.Logger) error {
	// INVARIANT(migration-starts-afresh): What an unfinished migration built is never used, since the old store may have moved on.
	if err := os.RemoveAll(f.Path(StateDir)); err != nil {
		return err
	}
	old, err := os.Stat(f.Path(format1State))
	if err != nil {
		return err
	}
	logger.Info("migrating the data folder to format 2", "bytes", old.Size())
	start := time.Now()
	logged := start
	err = store.Build(f.Path(StateDir), format1.Source(f.Path(format1State), func(share float64) {
		if time.Since(logged) >= fault.Tune("progress-every", progressEvery) {
			logged = time.Now()
			logger.Info("migrating the data folder to format 2", "percent", int(100*share))
		}
	}))
	if disk.OutOfSpace(err) {
		return fmt.Errorf("the disk has no room to migrate the data folder; it is as it was: free up to %d MiB and start again, or go on with the previous keyload", old.Size()>>20+1)
	} else if err != nil {
		return fmt.Errorf("migrate the data folder: %w", err)
	}
	logger.Info("migrated the data folder to format 2", "took", time.Since(start).Round(time.Millisecond))
	return nil
}

// Stopped is the folder of a node that does not run, locked and never changed.
type Stopped struct{ *Folder }

// OpenStopped locks a folder that holds a node's data.
func OpenStopped(dir string) (Stopped, error) {
	f, err := lock(dir)
	if err != nil {
		return Stopped{}, err
	}
	if f.identity, err = f.readIdentity(); errors.Is(err, fs.ErrNotExist) || err == nil && !f.identity.hasState() {
		err = fmt.Errorf("%s holds no keyload data; name the data folder of a stopped node", dir)
	}
	if err != nil {
		return Stopped{}, errors.Join(err, f.Close())
	}
	return Stopped{f}, nil
}

// HasLog is false for a folder that was restored and never served.
func (s Stopped) HasLog() bool { return !s.identity.Restored }

// ScratchStore opens the state, of whichever format, so that writes go to the system's temporary folder.
func (s Stopped) ScratchStore() (*store.Store, error) {
	if s.identity.Format < format {
		return store.BuildScratch(format1.Source(s.Path(format1State), func(float64) {}))
	}
	return store.OpenScratch(s.Path(StateDir))
}
