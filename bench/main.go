// Command bench measures keyload: beside NATS JetStream, PostgreSQL and etcd, and alone.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// gcPercent is the pace that keyload gives its own garbage collector. The peers that are written in
// Go get the same, and so does the load.
const gcPercent = 400

func main() {
	debug.SetGCPercent(gcPercent)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	s := &settings{}
	root := compareCommand(s)
	root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true
	flags := root.PersistentFlags()
	flags.StringVar(&s.parent, "dir", os.TempDir(), "where the data goes; must be on a real disk")
	flags.StringVar(&s.binary, "keyload", "", "a keyload binary to measure, instead of building the checkout")
	flags.StringVar(&s.profiles, "profile", "", "a folder for CPU profiles of the load and of keyload's nodes")
	flags.DurationVar(&s.duration, "duration", 0, "how long each measurement takes (default 8s; 1.5s with --quick; 1s for keyload alone)")
	root.AddCommand(failoverCommand(s), widthCommand(s), depthCommand(s), accessCommand(s), scaleCommand(s), steadyCommand(s), indexesCommand(s), deletesCommand(s), counterCommand(s), archiveCommand(s))
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

// settings are what all commands share.
type settings struct {
	parent   string
	root     string // A new folder in parent, for everything that this run writes.
	binary   string // The keyload executable.
	profiles string // Where profiles go, if anywhere.
	duration time.Duration
	// servesPprof gives nodes a pprof address even without profiles.
	servesPprof bool
}

// timeout is how long a measurement and its setup may take before they count as stuck.
func (s *settings) timeout() time.Duration { return 2*time.Minute + 5*s.duration }

// withScratch calls run with a scratch folder and, if wanted, a keyload binary.
func (s *settings) withScratch(ctx context.Context, needsKeyload bool, run func() error) (err error) {
	if s.parent, err = filepath.Abs(s.parent); err != nil {
		return err
	}
	if s.root, err = os.MkdirTemp(s.parent, "keyload-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(s.root)
	if err := os.Chmod(s.root, 0o711); err != nil { // PostgreSQL may run as another user.
		return err
	}
	if s.profiles != "" {
		if err := os.MkdirAll(s.profiles, 0o755); err != nil {
			return err
		}
	}
	if needsKeyload && s.binary == "" {
		s.binary = filepath.Join(s.root, "keyload")
		if err := buildKeyload(ctx, s.binary); err != nil {
			return err
		}
	}
	return run()
}

// alone makes a sub-command that measures only keyload.
func (s *settings) alone(use, short string, run func(ctx context.Context, args []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if s.duration == 0 {
			s.duration = time.Second
		}
		return s.withScratch(cmd.Context(), true, func() error { return run(cmd.Context(), args) })
	}}
	if !strings.Contains(use, " ") {
		cmd.Args = cobra.NoArgs
	}
	return cmd
}

// pick keeps the items that are wanted, or all if none is. "a" also stands for "a/b" and "b/a".
func pick[T any](items []T, name func(T) string, wanted []string) ([]T, error) {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	matches := func(name, want string) bool { return name == want || slices.Contains(strings.Split(name, "/"), want) }
	for _, want := range wanted {
		if !slices.ContainsFunc(names, func(name string) bool { return matches(name, want) }) {
			return nil, fmt.Errorf("%q is unknown; choose from %s", want, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		return len(wanted) > 0 && !slices.ContainsFunc(wanted, func(want string) bool { return matches(name(item), want) })
	}), nil
}

// emit prints a result as a line of JSON.
func emit[T any](result T) error { return json.NewEncoder(os.Stdout).Encode(result) }

// failures lets a long run go on past a measurement that failed, and still end in an error.
type failures int

func (f *failures) note(err error) {
	if err != nil {
		*f++
		fmt.Fprintln(os.Stderr, "failed:", err)
	}
}

func (f failures) err() error {
	if f > 0 {
		return fmt.Errorf("%d of the measurements failed", f)
	}
	return nil
}
