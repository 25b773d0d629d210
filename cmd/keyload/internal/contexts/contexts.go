// Package contexts remembers how to reach clusters, in files that only their owner can read.
package contexts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"
)

// A Context is a cluster's addresses, the key to use there, and a default scope.
type Context struct {
	Addresses []string `json:"addresses"`
	Key       string   `json:"key,omitzero"`
	KeyFile   string   `json:"key_file,omitzero"`
	CAFile    string   `json:"ca,omitzero"`
	Plaintext bool     `json:"plaintext,omitzero"`
	Tenant    string   `json:"tenant,omitzero"`
	Database  string   `json:"database,omitzero"`
	Partition string   `json:"partition,omitzero"`
}

const (
	suffix      = ".json"
	currentFile = "current"
)

var validName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// folder follows the XDG convention on every system, as command-line tools do.
func folder() (string, error) {
	if base := os.Getenv("XDG_CONFIG_HOME"); base != "" {
		return filepath.Join(base, "keyload"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".config", "keyload"), err
}

func pathOf(name string) (string, error) {
	if !validName.MatchString(name) {
		return "", fmt.Errorf("%q cannot name a context; use up to 64 letters, digits, dots, hyphens and underscores", name)
	}
	dir, err := folder()
	return filepath.Join(dir, name+suffix), err
}

func write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(filepath.Dir(path)), renameio.IgnoreUmask())
}

// Save creates or replaces a context.
func Save(name string, c Context) error {
	if name == Local {
		return fmt.Errorf("the name %s belongs to the running keyload serve or keyload dev; choose another", Local)
	}
	path, err := pathOf(name)
	if err != nil {
		return err
	}
	content, err := json.Marshal(c)
	if err != nil {
		return err
	}
	// A file that exists would pass its permissions on to the one that replaces it.
	if err := os.Chmod(path, 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return write(path, content)
}

// Load reads a context. For Local, the error is ErrNoLocal unless its cluster is running.
func Load(name string) (c Context, err error) {
	file, err := open(name)
	if err != nil {
		return c, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().Perm()&0o077 != 0 {
		return c, fmt.Errorf("others can reach %s; run chmod 600 on it, and consider replacing its key", file.Name())
	}
	content, err := io.ReadAll(file)
	if err != nil || json.Unmarshal(content, &c) != nil || len(c.Addresses) == 0 {
		return Context{}, fmt.Errorf("%s is damaged; save the context again", file.Name())
	}
	return c, nil
}

func open(name string) (*os.File, error) {
	if name == Local {
		return openLocal()
	}
	path, err := pathOf(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no context %s; see keyload context list", name)
	}
	return file, err
}

// Names lists the saved contexts, and Local if its cluster is running.
func Names() ([]string, error) {
	dir, err := folder()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			names = append(names, name)
		}
	}
	if _, err := Load(Local); err == nil {
		names = append(names, Local)
	}
	return names, err
}

// Current names the context that Use chose, or else Local.
func Current() string {
	if dir, err := folder(); err == nil {
		if name, err := os.ReadFile(filepath.Join(dir, currentFile)); err == nil {
			return strings.TrimSpace(string(name))
		}
	}
	return Local
}

// Use makes a context the current one.
func Use(name string) error {
	if _, err := Load(name); err != nil && name != Local {
		return err
	}
	dir, err := folder()
	if err != nil {
		return err
	}
	return write(filepath.Join(dir, currentFile), []byte(name+"\n"))
}

// Delete forgets a saved context. If it was the current one, Local takes its place.
func Delete(name string) error {
	path, err := pathOf(name)
	if err != nil {
		return err
	}
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no saved context %s; see keyload context list", name)
	} else if err != nil || Current() != name {
		return err
	}
	return Use(Local)
}
