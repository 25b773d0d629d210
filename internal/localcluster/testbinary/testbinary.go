// Package testbinary builds the keyload binary from the checkout that a test runs in.
package testbinary

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
)

const module = "github.com/keyload/keyload"

var (
	mu    sync.Mutex
	built = map[string]string{}
)

// Build gives the path of a keyload binary with the given build tags. The file lives in Go's build
// cache, so all test packages share one link and nothing is left to clean up. GOFLAGS applies.
func Build(tags ...string) (string, error) {
	mu.Lock()
	defer mu.Unlock()
	list := strings.Join(tags, ",")
	if path, ok := built[list]; ok {
		return path, nil
	}
	// A run that has to link names a temporary file, and fills the cache for the next run.
	for range 5 {
		path, err := goOutput("run", "-tags="+list, "-exec=echo", module+"/cmd/keyload")
		if err != nil {
			return "", err
		}
		if _, err := os.Stat(path); err == nil {
			built[list] = path
			return path, touchSources(list)
		}
	}
	return "", errors.New("the keyload binary did not stay in Go's build cache")
}

// touchSources opens the folders that the binary is built from. go test notes what a test opens, and
// would otherwise replay a cached pass after the binary's code has changed.
func touchSources(tags string) error {
	dirs, err := goOutput("list", "-tags="+tags, "-deps", "-f={{if and .Module .Module.Main}}{{.Dir}}{{end}}", module+"/cmd/keyload")
	for dir := range strings.Lines(dirs) {
		if _, err := os.ReadDir(strings.TrimSuffix(dir, "\n")); err != nil {
			return err
		}
	}
	return err
}

// ModuleRoot gives the folder of keyload's source.
func ModuleRoot() (string, error) { return goOutput("list", "-m", "-f={{.Dir}}", module) }

func goOutput(args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
