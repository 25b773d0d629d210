package mutation

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"
)

var (
	invariantComment = regexp.MustCompile(`^[^"\x60]*// INVARIANT\(([^)]*)\)`)
	testFunction     = regexp.MustCompile(`^func ((?:Test|Fuzz|Example)\w*)\(`)
)

// tree is the Go code of a checkout, less what is generated.
type tree struct {
	sources    map[string]source     // By path. Tests are left out.
	invariants map[string][]location // Where each is stated.
	tests      map[string][]string   // The packages that have a test of each name.
}

type source struct {
	lines     []string
	code      []string // Of the lines that have any.
	codeLines []int    // Where each of those is in lines.
}

func newSource(lines []string) source {
	s := source{lines: lines}
	for i, line := range lines {
		if c := code(line); c != "" {
			s.code, s.codeLines = append(s.code, c), append(s.codeLines, i)
		}
	}
	return s
}

// location counts lines from 0.
type location struct {
	file string
	line int
}

func (l location) String() string              { return fmt.Sprintf("%s:%d", l.file, l.line+1) }
func (l location) distance(other location) int { return max(l.line-other.line, other.line-l.line) }

func readTree(root fs.FS) (*tree, error) {
	t := &tree{sources: map[string]source{}, invariants: map[string][]location{}, tests: map[string][]string{}}
	return t, fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && file != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() || path.Ext(file) != ".go" || strings.HasSuffix(file, ".pb.go"):
			return nil
		}
		text, err := fs.ReadFile(root, file)
		t.add(file, strings.Split(string(text), "\n"))
		return err
	})
}

func (t *tree) add(file string, lines []string) {
	if !strings.HasSuffix(file, "_test.go") {
		t.sources[file] = newSource(lines)
	}
	for i, line := range lines {
		if match := testFunction.FindStringSubmatch(line); match != nil {
			t.tests[match[1]] = append(t.tests[match[1]], "./"+path.Dir(file))
		} else if match := invariantComment.FindStringSubmatch(line); match != nil {
			t.invariants[match[1]] = append(t.invariants[match[1]], location{file, i})
		}
	}
}

func (t *tree) packageOf(test string) (string, error) {
	function, _, _ := strings.Cut(test, "/")
	switch packages := t.tests[function]; len(packages) {
	case 0:
		return "", fmt.Errorf("no package has %s", function)
	case 1:
		return packages[0], nil
	default:
		return "", fmt.Errorf("both %s and %s have %s; rename one", packages[0], packages[1], function)
	}
}
