package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keyload/keyload/internal/localcluster"
)

// A trial is the life of one cluster: its folder, its processes and what is timed on it.
type trial struct {
	*settings
	name          string
	dir           string
	workload      string
	peerBinary    string
	callers       int
	storedStreams int               // How many streams the workloads that read start with.
	pprofAddrs    map[string]string // By the name of a keyload node.
	logs          []string
	cleanups      []func()
}

// try runs do in a new trial, and leaves nothing of it behind.
func (s *settings) try(name string, do func(*trial) error) error {
	t := &trial{settings: s, name: name, dir: filepath.Join(s.root, strings.ReplaceAll(name, "/", "-")), pprofAddrs: map[string]string{}}
	if err := os.Mkdir(t.dir, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(t.dir)
	defer func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
	}()
	if err := do(t); err != nil {
		return fmt.Errorf("%s: %w%s", name, err, t.logTails())
	}
	return nil
}

func (t *trial) cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *trial) logTails() (tails string) {
	for _, path := range t.logs {
		if log, _ := os.ReadFile(path); len(log) > 0 {
			tails += fmt.Sprintf("\n--- %s ends:\n%s", filepath.Base(path), log[max(0, len(log)-600):])
		}
	}
	return tails
}

// spawn starts a server, which is stopped by the given signal when the trial ends.
func (t *trial) spawn(name string, cmd *exec.Cmd, stop syscall.Signal) error {
	log, err := os.Create(filepath.Join(t.dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	t.logs, cmd.Stdout, cmd.Stderr = append(t.logs, log.Name()), log, log
	cmd.Env = append(cmd.Environ(), fmt.Sprint("GOGC=", gcPercent))
	if err := cmd.Start(); err != nil {
		return err
	}
	t.cleanup(func() {
		_ = cmd.Process.Signal(stop)
		_ = cmd.Wait() // It reports the signal.
	})
	return nil
}

// measure drives op with the trial's callers, after a warm-up.
func (t *trial) measure(ctx context.Context, op operation) (speed, error) {
	return t.warmed(ctx, func(duration time.Duration) (sample, error) { return drive(ctx, t.callers, duration, op) })
}

func (t *trial) warmed(ctx context.Context, run func(time.Duration) (sample, error)) (speed, error) {
	settle()
	if _, err := run(t.duration / 4); err != nil {
		return speed{}, err
	}
	return t.profiled(ctx, t.name, func() (sample, error) { return run(t.duration) })
}

// once times work that cannot be repeated.
func (t *trial) once(ctx context.Context, items int, do func(context.Context) error) (speed, error) {
	settle()
	return t.profiled(ctx, t.name, func() (sample, error) {
		return drive(ctx, 1, 0, func(ctx context.Context, _ int) (int, error) { return items, do(ctx) })
	})
}

// settle keeps what the setup left in the page cache and on the heap out of the measurement.
func settle() {
	syscall.Sync()
	runtime.GC()
}

// profiled calls run. If profiles are wanted, it takes those of the load and of keyload's nodes.
func (t *trial) profiled(ctx context.Context, name string, run func() (sample, error)) (speed, error) {
	if t.profiles == "" {
		s, err := run()
		return s.speed(), err
	}
	prefix := filepath.Join(t.profiles, strings.ReplaceAll(name, "/", "-"))
	file, err := os.Create(prefix + "-load.prof")
	if err != nil {
		return speed{}, err
	}
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return speed{}, err
	}
	fetched := make(chan error)
	for node, addr := range t.pprofAddrs {
		go func() {
			url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", addr, max(1, t.duration/time.Second))
			profile, err := localcluster.Fetch(ctx, keepAlive, url, "", nil)
			fetched <- errors.Join(err, os.WriteFile(prefix+"-"+node+".prof", profile, 0o644))
		}()
	}
	s, err := run()
	pprof.StopCPUProfile()
	for range t.pprofAddrs {
		err = errors.Join(err, <-fetched)
	}
	return s.speed(), err
}

// freeAddrs gives n different loopback addresses that nothing listens on.
func freeAddrs(n int) ([]string, error) {
	addrs := make([]string, n)
	for i := range addrs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addrs[i] = listener.Addr().String()
	}
	return addrs, nil
}

// output runs a program to its end. Its error includes what the program complained of.
func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, exit.Stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// goTool builds a program that go.mod lists as a tool, and gives its path in the build cache.
func goTool(path string) (string, error) { return output(exec.Command("go", "tool", "-n", path)) }
