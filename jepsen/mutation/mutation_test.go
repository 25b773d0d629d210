package mutation_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/keyload/keyload/jepsen/mutation"
)

func TestEveryInvariantHasAMutantThatApplies(t *testing.T) {
	if _, err := mutation.Pair("../.."); err != nil {
		t.Fatal(err)
	}
}

func TestGuaranteesNameTheirMutantsTests(t *testing.T) {
	page, err := os.ReadFile("../../docs/guarantees.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := regexp.MustCompile("\\| `(Test[^`]+)` \\| `([^`]+)` \\|").FindAllStringSubmatch(string(page), -1)
	if len(rows) == 0 {
		t.Fatal("the page names no test")
	}
	for _, row := range rows {
		patch, err := os.ReadFile("../mutants/" + row[2] + ".patch")
		if header, _, _ := strings.Cut(string(patch), "\n"); header != "Test: "+row[1] {
			t.Errorf("the page says that %s catches %s, but its patch says %q (%v)", row[1], row[2], header, err)
		}
	}
}

const (
	comment = "\t// INVARIANT(floor): Never below zero.\n"
	source  = "package toy\n\nfunc Floor(n int) int {\n" + comment + "\treturn max(n, 0)\n}\n"
	tests   = `package toy

import "testing"

func TestFloor(t *testing.T) {
	if Floor(-1) != 0 {
		t.Fail()
	}
}

func TestBroken(t *testing.T) { t.Fail() }
`
)

func patch(test, from, to string) string {
	return "Test: " + test + "\n\n-\treturn " + from + "\n+\treturn " + to + "\n }\n"
}

func toyModule(t *testing.T, source, patch string, more ...string) string {
	t.Helper()
	files := fstest.MapFS{
		"go.mod":      {Data: []byte("module toy\n\ngo 1.26\n")},
		"toy.go":      {Data: []byte(source)},
		"toy_test.go": {Data: []byte(tests)},
	}
	for i, text := range more {
		files[fmt.Sprintf("more%d.go", i)] = &fstest.MapFile{Data: []byte("package toy\n\n" + text)}
	}
	if patch != "" {
		files["jepsen/mutants/floor.patch"] = &fstest.MapFile{Data: []byte(patch)}
	}
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err == nil {
		err = os.CopyFS(root, files)
	}
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func TestStaleMutantsAreRefused(t *testing.T) {
	good := patch("TestFloor", "max(n, 0)", "n")
	for _, c := range []struct{ want, source, patch string }{
		{"has no mutant", source, ""},
		{"no comment says", strings.Replace(source, comment, "", 1), good},
		{"more than once", source + comment, good},
		{"first line", source, "--- a/toy.go\n"},
		{"no longer applies", source, patch("TestFloor", "min(n, 0)", "n")},
		{"no package has TestGone", source, patch("TestGone", "max(n, 0)", "n")},
		{"did not run", source, patch("TestFloor/gone", "max(n, 0)", "n")},
		{"does not pass without", source, patch("TestBroken", "max(n, 0)", "n")},
		{"does not compile", source, patch("TestFloor", "max(n, 0)", "m")},
		{"survived", source, patch("TestFloor", "max(n, 0)", "max(0, n)")},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			root := toyModule(t, c.source, c.patch)
			mutants, err := mutation.Pair(root)
			if err == nil {
				_, err = (&mutation.Prover{Root: root, Binaries: t.TempDir()}).Prove(t.Context(), mutants[0])
			}
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestMutantIsCaughtAndTheSourceStays(t *testing.T) {
	root := toyModule(t, source, patch("TestFloor", "max(n, 0)", "n"))
	mutants, err := mutation.Pair(root, "floor")
	if err != nil {
		t.Fatal(err)
	}
	catch, err := (&mutation.Prover{Root: root, Binaries: t.TempDir()}).Prove(t.Context(), mutants[0])
	if err != nil || !slices.Equal(catch.Tests, []string{"TestFloor"}) {
		t.Fatalf("caught by %v: %v", catch.Tests, err)
	}
	if after, _ := os.ReadFile(filepath.Join(root, "toy.go")); string(after) != source {
		t.Fatalf("the source became:\n%s", after)
	}
}

func TestAMutantFollowsItsCode(t *testing.T) {
	const (
		stated = "package toy\n\n" + comment + "var Floor = floor\n"
		moved  = "func floor(n int) int {\n\t// Reworded.\n\treturn  max(n, 0) // Added.\n\n}\n"
	)
	breaks := patch("TestFloor", "max(n, 0)", "n")
	mutants, err := mutation.Pair(toyModule(t, stated, breaks, moved))
	if want := "package toy\n\nfunc floor(n int) int {\n\t// Reworded.\n\treturn n\n\n}\n"; err != nil || mutants[0].Sources["more0.go"] != want {
		t.Fatalf("got %v, %v", mutants, err)
	}
	if _, err := mutation.Pair(toyModule(t, stated, breaks, moved, moved)); err == nil || !strings.Contains(err.Error(), "fits both more0.go:5 and more1.go:5") {
		t.Fatalf("a hunk that fits twice gave %v", err)
	}
}
