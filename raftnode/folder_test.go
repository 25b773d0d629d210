package raftnode

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/snapshot"
)

// refuses checks that a node does not open, says why, and changes no file.
func (m *member) refuses(t *testing.T, why string) {
	t.Helper()
	before := files(t, m.config.Dir)
	says(t, m.open(), why)
	same(t, maps.Equal(files(t, m.config.Dir), before), true)
}

func TestAForeignFolderIsLeftAlone(t *testing.T) {
	t.Parallel()
	c := plan(t, 1)
	m := c.nodes[0]
	check(t, secrets.Init(filepath.Join(m.config.Dir, SecretsDir)))
	thesis := filepath.Join(m.config.Dir, "thesis.tex")
	check(t, os.WriteFile(thesis, nil, 0o600))
	m.refuses(t, `holds "thesis.tex" but no keyload.json`)
	check(t, os.Remove(thesis))
	c.start(m)
}

func TestAFolderIsRefusedIfLockedAnothersOrNewer(t *testing.T) {
	t.Parallel()
	c := launch(t, 1)
	owner, other := c.nodes[0], c.add("n2")
	other.config.Dir = owner.config.Dir
	says(t, other.open(), "in use by another keyload process")
	owner.stop()
	other.refuses(t, `belongs to the node "n1", not "n2"`)
	check(t, os.WriteFile(filepath.Join(owner.config.Dir, identityFile), []byte(`{"format":2}`), 0o600))
	owner.refuses(t, "has format 2, and this keyload knows only format 1")
}

func TestBadSettingsCreateNothing(t *testing.T) {
	t.Parallel()
	taken := newPort(t).Addr().String()
	for why, spoil := range map[string]func(*Config){
		"take the Raft port":        func(c *Config) { c.Bind = taken },
		"write it as host:port":     func(c *Config) { c.Peers = []string{"n2"} },
		"other members cannot dial": func(c *Config) { c.Advertise, c.Peers = "0.0.0.0:7402", []string{taken} },
		"needs a name":              func(c *Config) { c.Name = "" },
	} {
		config := Config{Name: "n1", Dir: filepath.Join(t.TempDir(), "data"), Secrets: newSecrets(t)}
		spoil(&config)
		_, err := Open(config, newRegister)
		says(t, err, why)
		_, err = os.Stat(config.Dir)
		is(t, err, os.ErrNotExist)
	}
}

func TestANodeThatLostAFileDoesNotStart(t *testing.T) {
	for _, pattern := range []string{identityFile, stateFile, "log/*.wal", "log/votes.db", "log/segments", "log/watermark"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			m := launch(t, 1).nodes[0]
			m.write("a=1")
			m.kill()
			paths, err := filepath.Glob(filepath.Join(m.config.Dir, pattern))
			check(t, errors.Join(err, os.Truncate(paths[0], 0)))
			err = m.open()
			is(t, err, ErrDamaged)
			says(t, err, "aside")
		})
	}
}

func TestAStoreThatFellBehindItsLogDoesNotStart(t *testing.T) {
	t.Parallel()
	m := launch(t, 1, smallLog).nodes[0]
	state := filepath.Join(m.config.Dir, stateFile)
	old, err := os.ReadFile(state)
	check(t, err)
	m.fill("k", 40)
	m.trimLog()
	m.stop()
	check(t, os.WriteFile(state, old, 0o600))
	is(t, m.open(), ErrDamaged)
}

func TestADamagedEntryStopsTheStartWithoutAPanic(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	m.write("a=marker")
	m.write("b=2")
	m.kill()
	for path, content := range files(t, filepath.Join(m.config.Dir, logDir)) {
		check(t, os.WriteFile(path, bytes.ReplaceAll([]byte(content), []byte("marker"), []byte("murker")), 0o600))
	}
	is(t, m.open(), ErrDamaged)
}

func markRestored(tx *store.Txn, _ time.Time, stagingDir string) error {
	tx.Put([]byte("restored"), []byte("yes"))
	return secrets.Init(filepath.Join(stagingDir, SecretsDir))
}

func TestTheWayBackFromALostQuorum(t *testing.T) {
	t.Parallel()
	p := newPuppet(t)
	same(t, p.append(1, 1, 2, "a=1", "b=2", "c=3"), true)
	survivor := p.follower
	var backup bytes.Buffer
	_, err := Backup(&backup, survivor.config.Dir, newRegister)
	says(t, err, "in use")
	survivor.kill()
	before := files(t, survivor.config.Dir)
	info, err := Backup(&backup, survivor.config.Dir, newRegister)
	check(t, err)
	same(t, [3]uint64{info.Mark.Index, info.Unconfirmed, info.Missing}, [3]uint64{4, 2, 0})
	same(t, maps.Equal(files(t, survivor.config.Dir), before), true)

	c := plan(t, 1)
	restored := c.nodes[0]
	_, err = Restore(&backup, restored.config.Dir, markRestored)
	check(t, err)
	c.secrets, err = secrets.Load(filepath.Join(restored.config.Dir, SecretsDir))
	check(t, err)
	restored.config.Secrets = c.secrets
	c.start(restored)
	same(t, restored.write("d=4"), "3:4")
	c.start(c.add("n2"))
	restored.kill()
	c.start(restored)
	same(t, c.nodes[1].read("c")+c.nodes[1].read("restored"), "2:3yes")
	same(t, restored.roll(), "n1* n2*")
	same(t, restored.verify().Consistent, true)
}

func TestARestoreIsWholeOrNothing(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	m.write("a=1")
	m.stop()
	var buffer bytes.Buffer
	_, err := Backup(&buffer, m.config.Dir, newRegister)
	check(t, err)
	backup, dir := buffer.Bytes(), filepath.Join(t.TempDir(), "data")

	_, err = Restore(bytes.NewReader(backup[:len(backup)-1]), dir, markRestored)
	is(t, err, snapshot.ErrTruncated)
	_, err = os.Stat(dir)
	is(t, err, os.ErrNotExist)

	check(t, os.Mkdir(dir, 0o700))
	_, err = Restore(bytes.NewReader(backup), dir, func(tx *store.Txn, now time.Time, stagingDir string) error {
		return errors.Join(markRestored(tx, now, stagingDir), os.ErrInvalid)
	})
	is(t, err, os.ErrInvalid)
	left, err := os.ReadDir(dir)
	check(t, err)
	same(t, len(left), 0)
	_, err = Backup(&bytes.Buffer{}, dir, newRegister)
	says(t, err, "holds no keyload data")

	check(t, os.Mkdir(filepath.Join(dir, incomingDir), 0o700))
	check(t, os.WriteFile(filepath.Join(dir, incomingDir, "mail"), nil, 0o600))
	for _, used := range []string{m.config.Dir, dir} {
		before := files(t, used)
		_, err = Restore(bytes.NewReader(backup), used, markRestored)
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
	_, err := Backup(&backup, m.config.Dir, newRegister)
	check(t, err)
	m.wipe()
	restore := func() error {
		_, err := Restore(bytes.NewReader(backup.Bytes()), m.config.Dir, markRestored)
		return err
	}
	check(t, restore())
	check(t, os.Remove(filepath.Join(m.config.Dir, identityFile)))
	says(t, restore(), "is not empty")
	check(t, os.Mkdir(filepath.Join(m.config.Dir, incomingDir), 0o700))
	check(t, restore())
	c.start(m)
	same(t, m.read("a")+m.read("restored"), "0:1yes")
}
