// Package mutation keeps the invariants in keyload's comments from going stale. Each has a patch in
// jepsen/mutants that breaks it, and a test that passes without the patch and fails with it.
package mutation

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var invariantComment = regexp.MustCompile(`(?m)^[^"\x60\n]*// INVARIANT\(([^)\n]*)\)`)

func patchPath(name string) string { return "jepsen/mutants/" + name + ".patch" }

// Pair matches the comments under root with their patches, and applies each patch in memory. Given
// names, it looks only at those invariants or mutants. It returns the sound mutants, and an error
// that lists every fault found.
func Pair(root string, names ...string) ([]Mutant, error) {
	comments, err := findComments(root)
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
		m, err := load(root, name)
		if err == nil {
			err = checkTestExists(root, m)
		}
		if err == nil && comments[invariant] == nil {
			err = fmt.Errorf("no comment says INVARIANT(%s)", invariant)
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", patchPath(name), err))
			continue
		}
		mutants = append(mutants, m)
	}
	for _, name := range slices.Sorted(maps.Keys(comments)) {
		switch files := comments[name]; {
		case !wanted(name):
		case len(files) > 1:
			faults = append(faults, fmt.Errorf("INVARIANT(%s) is stated more than once, in %s", name, strings.Join(files, " and ")))
		case !patched[name]:
			faults = append(faults, fmt.Errorf("%s: INVARIANT(%s) has no mutant: write %s", files[0], name, patchPath(name)))
		}
	}
	for _, name := range names {
		if !patched[name] && comments[name] == nil {
			faults = append(faults, fmt.Errorf("no invariant or mutant is named %q", name))
		}
	}
	return mutants, errors.Join(faults...)
}

// findComments gives the files that state each invariant.
func findComments(root string) (map[string][]string, error) {
	comments := map[string][]string{}
	tree := os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if ext := filepath.Ext(path); entry.IsDir() || ext != ".go" && ext != ".js" {
			return nil
		}
		source, err := fs.ReadFile(tree, path)
		for _, match := range invariantComment.FindAllStringSubmatch(string(source), -1) {
			comments[match[1]] = append(comments[match[1]], path)
		}
		return err
	})
	return comments, err
}

func checkTestExists(root string, m Mutant) error {
	files, err := filepath.Glob(filepath.Join(root, m.Package, "*_test.go"))
	if err != nil {
		return err
	}
	function, _, _ := strings.Cut(m.Test, "/")
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil || strings.Contains(string(source), "\nfunc "+function+"(") {
			return err
		}
	}
	return fmt.Errorf("%s has no %s", m.Package, function)
}
