package raftnode

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/raftnode/internal/folder"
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
	check(t, os.WriteFile(filepath.Join(owner.config.Dir, folder.IdentityFile), []byte(`{"format":3}`), 0o600))
	owner.refuses(t, "has format 3, and this keyload knows up to format 2")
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
	for _, pattern := range []string{folder.IdentityFile, "state/manifest", "state/*.seg", "log/*.wal", "log/votes.db", "log/segments", "log/watermark"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			m := launch(t, 1).nodes[0]
			m.write("a=1")
			check(t, m.store.Checkpoint())
			m.write("b=2")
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
	putBack := m.saveState()
	m.fill("k", 40)
	m.disk.trimLog()
	m.stop()
	putBack()
	is(t, m.open(), ErrDamaged)
}

func TestADamagedEntryStopsTheStartWithoutAPanic(t *testing.T) {
	t.Parallel()
	m := launch(t, 1).nodes[0]
	m.write("a=marker")
	m.write("b=2")
	m.kill()
	for path, content := range files(t, filepath.Join(m.config.Dir, folder.LogDir)) {
		check(t, os.WriteFile(path, bytes.ReplaceAll([]byte(content), []byte("marker"), []byte("murker")), 0o600))
	}
	is(t, m.open(), ErrDamaged)
}
