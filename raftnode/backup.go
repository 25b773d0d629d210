package raftnode

import (
	"errors"
	"fmt"
	"io"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/raftlog"
	"github.com/keyload/keyload/raftnode/internal/replica"
	"github.com/keyload/keyload/snapshot"
)

// Salvaged says how a stopped node's backup may differ from what its cluster acknowledged.
type Salvaged = raftlog.Salvaged

// Backup writes a snapshot of a stopped node's state with its whole log applied. It works on a copy
// in the system's temporary folder, and leaves dir unchanged. It leaves out those of the commands
// to skip that panic.
func Backup(w io.Writer, dir string, skip []Skip, newMachine func(*store.Store) Machine) (Salvaged, error) {
	view, salvaged, err := replayCopy(dir, skip, newMachine)
	if view != nil {
		defer view.Close()
	}
	if bug, ok := errors.AsType[*replica.CommandError](err); ok {
		err = fmt.Errorf("%w\nTo back up all but that command, add --skip %v and run this again", err, bug.Skip)
	} else if err == nil {
		_, err = snapshot.Write(w, view)
	}
	return salvaged, err
}

// replayCopy applies a folder's log to a copy of its state. Only the view keeps that copy alive.
func replayCopy(dir string, skip []Skip, newMachine func(*store.Store) Machine) (view *store.View, salvaged Salvaged, err error) {
	scratch, err := folder.NewCopy(dir)
	if err != nil {
		return nil, salvaged, err
	}
	defer func() { err = errors.Join(err, scratch.Discard()) }()
	s, err := store.Open(scratch.Path(folder.StateFile), store.Options{})
	if err != nil {
		return nil, salvaged, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if scratch.HasLog {
		a := replica.Applier{Store: s, Machine: newMachine(s), MaxVersion: snapshot.Version}
		if salvaged, err = a.Replay(scratch.Path(folder.LogDir), skip); err != nil {
			return nil, salvaged, err
		}
	}
	view, err = s.View()
	return view, salvaged, err
}
