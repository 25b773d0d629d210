package raftnode

import (
	"errors"
	"fmt"
	"io"

	"github.com/keyload/keyload/internal/disk"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
	"github.com/keyload/keyload/snapshot"
)

// Salvaged says how a stopped node's backup may differ from what its cluster acknowledged.
type Salvaged = raftlog.Salvaged

// Backup writes a snapshot of a stopped node's state with its whole log applied, and leaves dir
// unchanged. What the log adds goes to the system's temporary folder, in files without names. It leaves
// out those of the commands to skip that panic.
func Backup(w io.Writer, dir string, skip []Skip, newMachine func(*store.Store) Machine) (Salvaged, error) {
	stopped, err := folder.OpenStopped(dir)
	if err != nil {
		return Salvaged{}, err
	}
	defer stopped.Close()
	view, salvaged, err := replay(stopped, skip, newMachine)
	if view != nil {
		defer view.Close()
	}
	if bug, ok := errors.AsType[*replica.CommandError](err); ok {
		err = fmt.Errorf("%w\nTo back up all but that command, add --skip %v and run this again", err, bug.Skip)
	} else if disk.OutOfSpace(err) {
		err = fmt.Errorf("%w; set TMPDIR to a folder that has room", err)
	} else if err == nil {
		_, err = snapshot.Write(w, view)
	}
	return salvaged, err
}

// replay applies a folder's log to a scratch store of its state. Only the view keeps that alive.
func replay(stopped folder.Stopped, skip []Skip, newMachine func(*store.Store) Machine) (view *store.View, salvaged Salvaged, err error) {
	s, err := stopped.ScratchStore()
	if err != nil {
		return nil, salvaged, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if stopped.HasLog() {
		a := replica.Applier{Store: s, Machine: newMachine(s), MaxVersion: snapshot.Version}
		if salvaged, err = a.Replay(stopped.Path(folder.LogDir), skip); err != nil {
			return nil, salvaged, err
		}
	}
	view, err = s.View()
	return view, salvaged, err
}
