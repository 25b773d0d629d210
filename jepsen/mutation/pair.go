// Package mutation keeps the invariants in keyload's comments from going stale. Each has a patch in
// jepsen/mutants that breaks it, and a test that passes without the patch and fails with it.
package mutation

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func patchPath(name string) string { return "jepsen/mutants/" + name + ".patch" }

// Pair matches the comments under root with their patches, and applies each patch in memory. Given
// names, it looks only at those invariants or mutants. It returns the sound mutants, and an error
// that lists every fault found.
func Pair(root string, names ...string) ([]Mutant, error) {
	t, err := readTree(os.DirFS(root))
	if err != nil {
		return nil, err
	}
	paths, err := filepath.Glob(filepath.Join(root, patchPath("*")))
	if err != nil {
		return nil, err
	}
	var mutants []Mutant
	var faults []error
	patched := map[string]bool{}
	wanted := func(name string) bool { return len(names) == 0 || slices.Contains(names, name) }
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".patch")
		invariant := Mutant{Name: name}.Invariant()
		patched[name], patched[invariant] = true, true
		if !wanted(name) && !wanted(invariant) {
			continue
		}
		patch, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if m, err := t.load(name, string(patch)); err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", patchPath(name), err))
		} else {
			mutants = append(mutants, m)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.invariants)) {
		switch stated := t.invariants[name]; {
		case !wanted(name):
		case len(stated) > 1:
			faults = append(faults, fmt.Errorf("INVARIANT(%s) is stated more than once, at %s and %s", name, stated[0], stated[1]))
		case !patched[name]:
			faults = append(faults, fmt.Errorf("%s: INVARIANT(%s) has no mutant: write %s", stated[0], name, patchPath(name)))
		}
	}
	for _, name := range names {
		if !patched[name] && t.invariants[name] == nil {
			faults = append(faults, fmt.Errorf("no invariant or mutant is named %q", name))
		}
	}
	return mutants, errors.Join(faults...)
}
