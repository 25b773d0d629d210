package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/jepsen/rig"
)

// backup takes backups of a bank at work. Each is restored and served, and must hold exactly the
// transfers up to its own position, which covers all that was acknowledged before it began.
type backup struct {
	bank
	files []backupFile
	due   time.Duration
}

type backupFile struct {
	path  string
	floor uint64
}

func (w *backup) Start(ctx context.Context) ([]Actor, error) {
	actors, err := w.bank.Start(ctx)
	return append(actors, w.take), err
}

func (s Session) keyload(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, s.rig.Binary, args...)
	cmd.Env = append(append(os.Environ(), s.rig.Env()...), "XDG_CONFIG_HOME="+s.rig.Dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("keyload %v: %w: %s", args, err, out)
	}
	return nil
}

// take makes backups ever more rarely, so that a long run has only a few to restore.
func (w *backup) take(ctx context.Context, _ *rand.Rand) error {
	if w.history.Now() < w.due {
		return nil
	}
	file := backupFile{filepath.Join(w.rig.Dir, fmt.Sprint("backup-", len(w.files))), w.ledger.floor(nil, &commands.PlainRequest{})}
	ctx, cancel := context.WithTimeout(ctx, lastTimeout)
	defer cancel()
	if err := w.keyload(ctx, "backup", "create", file.path); err != nil {
		// A fault may stop a backup, but the first is taken before any fault.
		return unless(err, len(w.files) > 0)
	}
	w.files, w.due = append(w.files, file), 2*w.history.Now()+5*time.Second
	return nil
}

func (w *backup) Check(ctx context.Context) error {
	err := w.bank.Check(ctx)
	for _, file := range w.files {
		if restoreErr := w.checkRestored(ctx, file); restoreErr != nil {
			err = errors.Join(err, fmt.Errorf("%s, restored: %w", file.path, restoreErr))
		}
	}
	return err
}

func (w *backup) checkRestored(ctx context.Context, file backupFile) error {
	return w.restored(ctx, file.path+"-restored", []string{file.path}, func(s Session, position uint64) error {
		if position < file.floor {
			return fmt.Errorf("it is cut at position %d, but %d was acknowledged before it began", position, file.floor)
		}
		return w.audit(ctx, s, position)
	})
}

// restored runs `backup restore` with some arguments, serves the result from dir, and has it checked.
func (s Session) restored(ctx context.Context, dir string, args []string, check func(s Session, position uint64) error) error {
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Symlink("n1/secrets", filepath.Join(dir, "secrets"))); err != nil {
		return err
	}
	if err := s.keyload(ctx, append([]string{"backup", "restore", "--data", filepath.Join(dir, "n1")}, args...)...); err != nil {
		return err
	}
	cluster, err := localcluster.Start(ctx, localcluster.Config{Binary: s.rig.Binary, Dir: dir, Nodes: 1})
	if err != nil {
		return err
	}
	defer cluster.Close()
	restored, err := NewClient(&rig.Rig{Cluster: cluster, Nodes: []*rig.Node{{Node: cluster.Nodes[0]}}}, s.history)
	if err != nil {
		return err
	}
	defer restored.Close()
	status, err := Settle(ctx, restored.Session(s.name), commands.OpGetClusterStatus, &commands.PlainRequest{})
	if err != nil {
		return err
	}
	return check(restored.Session(s.name), status.Cut.GetPosition())
}
