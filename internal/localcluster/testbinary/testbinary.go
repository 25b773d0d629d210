// Package testbinary builds the keyload binary from the checkout that a test runs in, or from its history.
package testbinary

import (
	"cmp"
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
	path, err := link("", module+"/cmd/keyload", list)
	if err != nil {
		return "", err
	}
	built[list] = path
	return path, touchSources(list)
}

// link builds a program of the module in dir, and gives its path in Go's build cache.
func link(dir, program, tags string) (string, error) {
	// A run that has to link names a temporary file, and fills the cache for the next run.
	for range 5 {
		path, err := goOutput("-C", cmp.Or(dir, "."), "run", "-tags="+tags, "-exec=echo", program)
		if err != nil || isThere(path) {
			return path, err
		}
	}
	return "", fmt.Errorf("%s did not stay in Go's build cache", program)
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
	out, err := output(exec.Command("go", args...))
	return strings.TrimSpace(string(out)), err
}

func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return out, nil
}
