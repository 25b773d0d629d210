package testbinary

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// FirstRelease is the commit of the release that has format 1.
const FirstRelease = "a216b78"

// Source gives a folder with a commit's files, from the checkout's git history. It stays in the
// user's cache, where Go finds what it has compiled of it.
func Source(commit string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "keyload-releases", commit)
	if isThere(dir) {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := unpack(commit, partial); err != nil {
		return "", err
	}
	if err := os.Rename(partial, dir); err != nil && !isThere(dir) { // Another test may have been quicker.
		return "", err
	}
	return dir, nil
}

func isThere(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func unpack(commit, dir string) error {
	root, err := ModuleRoot()
	if err != nil {
		return err
	}
	archive, err := output(exec.Command("git", "-C", root, "archive", commit))
	if err != nil {
		return fmt.Errorf("%w\nthis needs the project's history; in a shallow clone, run git fetch --unshallow", err)
	}
	tar := exec.Command("tar", "-x", "-C", dir)
	tar.Stdin = bytes.NewReader(archive)
	_, err = output(tar)
	return err
}

// BuildAt is Build for a program, such as "./cmd/keyload", as it was at a commit.
func BuildAt(commit, program string, tags ...string) (string, error) {
	dir, err := Source(commit)
	if err != nil {
		return "", err
	}
	mu.Lock()
	defer mu.Unlock()
	return link(dir, program, strings.Join(tags, ","))
}
