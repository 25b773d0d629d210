package server

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/raftnode"
)

const unfinishedSecrets = raftnode.SecretsDir + ".part"

func (c Config) secretsDir() string {
	return cmp.Or(c.Secrets, filepath.Join(c.Data, raftnode.SecretsDir))
}

// loadSecrets makes them only for a new cluster of one, in a folder that holds nothing else.
func (c Config) loadSecrets() (*secrets.Secrets, error) {
	dir := c.secretsDir()
	entries, err := os.ReadDir(c.Data)
	holds := func(matches func(name string) bool) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return matches(entry.Name()) })
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("read the data folder: %w; give a folder that this user owns as --data", err)
	case c.Secrets != "" || holds(func(name string) bool { return name == raftnode.SecretsDir }):
		return secrets.Load(dir)
	case len(c.Peers) > 0:
		return nil, errors.New("the members of a cluster share their secrets; make them once with `keyload init DIR`, copy the folder to each, and give --secrets DIR")
	case holds(func(name string) bool { return name != "lost+found" && name != unfinishedSecrets }):
		return nil, fmt.Errorf("%s holds files but no secrets; if it is a node's folder give its --secrets, and otherwise give an empty folder as --data", c.Data)
	}
	// They appear whole or not at all: half a set would stop every later start.
	unfinished := filepath.Join(c.Data, unfinishedSecrets)
	if err := os.RemoveAll(unfinished); err != nil {
		return nil, err
	}
	if err := secrets.Init(unfinished); err != nil {
		return nil, err
	}
	if err := os.Rename(unfinished, dir); err != nil {
		return nil, err
	}
	return secrets.Load(dir)
}

// ownTLS returns the settings for the user's certificate, if there is one.
func (c Config) ownTLS() (*tls.Config, error) {
	switch {
	case len(c.TLSNames) > 0 && (c.Plaintext || c.TLSCert != ""):
		return nil, errors.New("--tls-names is for the certificate that the node makes itself, and with --plaintext or --tls-cert it makes none; leave it out")
	case c.TLSCert == "" && c.TLSKey == "":
		return nil, nil
	case c.TLSCert == "" || c.TLSKey == "":
		return nil, errors.New("--tls-cert and --tls-key go together; give both")
	case c.Plaintext:
		return nil, errors.New("--plaintext and --tls-cert exclude each other; give only one")
	}
	return secrets.FileTLS(c.TLSCert, c.TLSKey, c.Logger)
}
