package mutation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Prover runs mutants against their tests. It never changes the files under Root.
type Prover struct {
	Root      string
	Binaries  string             // A folder for the unpatched tests, so that each package is linked once.
	baselines map[string]testRun // Many mutants share a test, which need pass only once.
}

type testRun struct {
	passed  bool
	failed  []string
	elapsed time.Duration
	output  string
}

// A Catch is the tests that failed under a mutant, and what they printed.
type Catch struct {
	Tests  []string
	Output string
}

// Prove checks that m's test passes as the code stands and fails under m.
func (p *Prover) Prove(ctx context.Context, m Mutant) (Catch, error) {
	baseline, err := p.baseline(ctx, m)
	if err != nil {
		return Catch{}, err
	}
	if !baseline.passed {
		return Catch{}, fmt.Errorf("%s does not pass without the patch:\n%s", m.Test, baseline.output)
	}
	dir, err := os.MkdirTemp("", "keyload-mutant-")
	if err != nil {
		return Catch{}, err
	}
	defer os.RemoveAll(dir)
	overlay, err := p.writeOverlay(dir, m)
	if err != nil {
		return Catch{}, err
	}
	// The overlay travels in GOFLAGS, so that a test that builds the binary builds the mutant. The
	// test's own files land in dir, since a test that fails by a panic does not clean up.
	env := []string{"GOFLAGS=" + os.Getenv("GOFLAGS") + " -overlay=" + overlay, "TMPDIR=" + dir,
		"RAPID_NOFAILFILE=true", "RAPID_SHRINKTIME=1ms"}
	for file := range m.Sources {
		if filepath.Ext(file) != ".go" {
			continue
		}
		if out, err := p.goCommand(ctx, env, "list", "-export", "./"+filepath.Dir(file)).CombinedOutput(); err != nil {
			return Catch{}, fmt.Errorf("the patch does not compile: %w\n%s", err, out)
		}
	}
	mutated, err := p.test(ctx, m, env, time.Minute+10*baseline.elapsed)
	switch {
	case err != nil:
		return Catch{}, err
	case mutated.passed:
		return Catch{}, fmt.Errorf("it survived: %s passes with the patch too", m.Test)
	case len(mutated.failed) == 0:
		mutated.failed = []string{m.Test + " (crashed or hung)"}
	}
	return Catch{mutated.failed, mutated.output}, nil
}

func (p *Prover) baseline(ctx context.Context, m Mutant) (testRun, error) {
	key := m.Package + " " + m.Test
	if run, known := p.baselines[key]; known {
		return run, nil
	}
	run, err := p.test(ctx, m, nil, 10*time.Minute, "-o="+filepath.Join(p.Binaries, strings.ReplaceAll(m.Package, "/", "-")+".test"))
	if err == nil {
		if p.baselines == nil {
			p.baselines = map[string]testRun{}
		}
		p.baselines[key] = run
	}
	return run, err
}

func (p *Prover) writeOverlay(dir string, m Mutant) (string, error) {
	replace := map[string]string{}
	for file, source := range m.Sources {
		mutated := filepath.Join(dir, strings.ReplaceAll(file, "/", "-"))
		if err := os.WriteFile(mutated, []byte(source), 0o600); err != nil {
			return "", err
		}
		replace[filepath.Join(p.Root, file)] = mutated
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, overlay, 0o600)
}

// test runs m's test. It is an error if the test could not be built or never started.
func (p *Prover) test(ctx context.Context, m Mutant, env []string, timeout time.Duration, flags ...string) (testRun, error) {
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(m.Test), "/", "$/^") + "$"
	args := []string{"test", "-json", "-vet=off", "-failfast", "-timeout=" + timeout.String(), "-run=" + pattern}
	cmd := p.goCommand(ctx, env, slices.Concat(args, flags, []string{"-count=1", m.Package})...)
	var output strings.Builder
	cmd.Stderr = &output
	events, exit := cmd.Output()
	if ctx.Err() != nil {
		return testRun{}, ctx.Err()
	}
	var run testRun
	started := false
	for line := range bytes.Lines(events) {
		var event struct {
			Action, Test, Output string
			Elapsed              float64
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return testRun{}, fmt.Errorf("go test printed %q: %w", line, err)
		}
		output.WriteString(event.Output)
		started = started || event.Test == m.Test
		run.elapsed = max(run.elapsed, time.Duration(event.Elapsed*float64(time.Second)))
		isParent := func(failed string) bool { return strings.HasPrefix(failed, event.Test+"/") }
		if event.Action == "fail" && event.Test != "" && !slices.ContainsFunc(run.failed, isParent) {
			run.failed = append(run.failed, event.Test)
		}
	}
	run.passed, run.output = exit == nil, output.String()
	if !started {
		return run, errors.Join(fmt.Errorf("%s did not run:\n%s", m.Test, run.output), exit)
	}
	return run, nil
}

func (p *Prover) goCommand(ctx context.Context, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env = p.Root, append(os.Environ(), env...)
	return cmd
}

// ChangedFirst moves to the front the mutants whose patch, patched files or test package differ
// from the git revision base.
func ChangedFirst(ctx context.Context, root, base string, mutants []Mutant) ([]Mutant, error) {
	out, err := exec.CommandContext(ctx, "git", "-C", root, "diff", "--name-only", base, "--").Output()
	if err != nil {
		return nil, fmt.Errorf("list the files changed since %s: %w", base, err)
	}
	changed := strings.Fields(string(out))
	var first, rest []Mutant
	for _, m := range mutants {
		concerns := func(file string) bool {
			_, patched := m.Sources[file]
			isItsTest := strings.HasSuffix(file, "_test.go") && filepath.Dir(file) == filepath.Clean(m.Package)
			return patched || isItsTest || file == patchPath(m.Name)
		}
		if slices.ContainsFunc(changed, concerns) {
			first = append(first, m)
		} else {
			rest = append(rest, m)
		}
	}
	return append(first, rest...), nil
}
