package raftnode

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/snapshot"
)

func noteRestored(tx *store.Txn, _ time.Time, stagingDir string) error {
	tx.Put([]byte("restored"), []byte("yes"))
	return secrets.Init(filepath.Join(stagingDir, SecretsDir))
}

func TestTheWayBackFromALostQuorum(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	same(t, p.append(1, 1, 2, "a=1", "b=2", "c=3"), true)
	survivor := p.follower
	var backup bytes.Buffer
	_, err := Backup(&backup, survivor.config.Dir, nil, newRegister)
	says(t, err, "in use")
	survivor.kill()
	before := files(t, survivor.config.Dir)
	salvaged, err := Backup(&backup, survivor.config.Dir, nil, newRegister)
	check(t, err)
	same(t, [2]uint64{salvaged.Unconfirmed, salvaged.Missing}, [2]uint64{2, 0})
	same(t, maps.Equal(files(t, survivor.config.Dir), before), true)

	c := plan(t, 1)
	restored := c.nodes[0]
	applied, err := Restore(FromSnapshot(&backup), restored.config.Dir, noteRestored)
	check(t, err)
	same(t, applied.Index, 5)
	c.secrets, err = secrets.Load(filepath.Join(restored.config.Dir, SecretsDir))
	check(t, err)
	restored.config.Secrets = c.secrets
	c.start(restored)
	same(t, restored.write("d=4"), "3:4")
	c.start(c.add("n2"))
	restored.kill()
	c.start(restored)
	same(t, c.nodes[1].read("c")+c.nodes[1].read("restored"), "2:3yes")
	same(t, restored.roster(), "n1* n2*")
	same(t, restored.verify().Consistent, true)
}

func TestAKilledBackupWouldLeaveNoCopy(t *testing.T) {
	m := launch(t, 1).nodes[0]
	m.write("a=1")
	m.kill()
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	var named []string
	looks := 0
	_, err := Backup(io.Discard, m.config.Dir, nil, func(*store.Store) Machine {
		machine := &register{}
		machine.onCommand(func([]byte) error {
			looks++
			return filepath.WalkDir(scratch, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.Type().IsRegular() {
					named = append(named, path)
				}
				return err
			})
		})
		return machine
	})
	check(t, err)
	same(t, looks > 0, true)
	same(t, strings.Join(named, " "), "")
	left, err := os.ReadDir(scratch)
	check(t, err)
	same(t, len(left), 0)
}

func TestARestoreIsWholeOrNothing(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	m.write("a=1")
	m.stop()
	var buffer bytes.Buffer
	_, err := Backup(&buffer, m.config.Dir, nil, newRegister)
	check(t, err)
	backup, dir := buffer.Bytes(), filepath.Join(t.TempDir(), "data")

	_, err = Restore(FromSnapshot(bytes.NewReader(backup[:len(backup)-1])), dir, noteRestored)
	is(t, err, snapshot.ErrTruncated)
	_, err = os.Stat(dir)
	is(t, err, os.ErrNotExist)

	check(t, os.Mkdir(dir, 0o700))
	_, err = Restore(FromSnapshot(bytes.NewReader(backup)), dir, func(tx *store.Txn, now time.Time, stagingDir string) error {
		return errors.Join(noteRestored(tx, now, stagingDir), os.ErrInvalid)
	})
	is(t, err, os.ErrInvalid)
	left, err := os.ReadDir(dir)
	check(t, err)
	same(t, len(left), 0)
	_, err = Backup(&bytes.Buffer{}, dir, nil, newRegister)
	says(t, err, "holds no keyload data")

	check(t, os.Mkdir(filepath.Join(dir, folder.IncomingDir), 0o700))
	check(t, os.WriteFile(filepath.Join(dir, folder.IncomingDir, "mail"), nil, 0o600))
	for _, used := range []string{m.config.Dir, dir} {
		before := files(t, used)
		_, err = Restore(FromSnapshot(bytes.NewReader(backup)), used, noteRestored)
		says(t, err, "is not empty")
		same(t, maps.Equal(files(t, used), before), true)
	}
}

func TestARestoreThatWasKilledAtItsEndIsRepeated(t *testing.T) {
	t.Parallel()
	c := launch(t, 1)
	m := c.nodes[0]
	m.write("a=1")
	m.stop()
	var backup bytes.Buffer
	_, err := Backup(&backup, m.config.Dir, nil, newRegister)
	check(t, err)
	m.wipe()
	restore := func() error {
		_, err := Restore(FromSnapshot(bytes.NewReader(backup.Bytes())), m.config.Dir, noteRestored)
		return err
	}
	check(t, restore())
	check(t, os.Remove(filepath.Join(m.config.Dir, folder.IdentityFile)))
	says(t, restore(), "is not empty")
	check(t, os.Mkdir(filepath.Join(m.config.Dir, folder.IncomingDir), 0o700))
	check(t, restore())
	c.start(m)
	same(t, m.read("a")+m.read("restored"), "0:1yes")
}
