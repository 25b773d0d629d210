package mutation

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A Mutant is a patch that breaks one invariant, and the test that must notice.
type Mutant struct {
	Name    string // The patch's file name without ".patch": an invariant, or "invariant.variant".
	Package string // Where the test is, such as "./fsm".
	Test    string
	Sources map[string]string // The patched text of each file, by its path from the root.
}

// Invariant names the rule that m breaks. A rule may have several mutants.
func (m Mutant) Invariant() string {
	name, _, _ := strings.Cut(m.Name, ".")
	return name
}

var (
	testLine    = regexp.MustCompile(`^Test: ((?:Test|Fuzz|Example)\S*)\s*$`)
	lineComment = regexp.MustCompile(`(^|\s)//.*`)
)

// load applies a patch in memory.
func (t *tree) load(name, patch string) (m Mutant, err error) {
	first, rest, _ := strings.Cut(patch, "\n")
	header := testLine.FindStringSubmatch(first)
	if header == nil {
		return m, errors.New(`its first line must be like "Test: TestName"`)
	}
	m = Mutant{Name: name, Test: header[1], Sources: map[string]string{}}
	if m.Package, err = t.packageOf(m.Test); err != nil {
		return m, err
	}
	stated := t.invariants[m.Invariant()]
	if stated == nil {
		return m, fmt.Errorf("no comment says INVARIANT(%s)", m.Invariant())
	}
	patched := map[string]source{}
	for i, h := range parseHunks(rest) {
		file, edited, err := t.apply(h, stated[0], patched)
		if err != nil {
			return m, fmt.Errorf("hunk %d %w", i+1, err)
		}
		patched[file], m.Sources[file] = edited, strings.Join(edited.lines, "\n")
	}
	if len(m.Sources) == 0 {
		return m, errors.New("it changes nothing")
	}
	return m, nil
}

// A hunk is lines as in a unified diff: each starts with a space, a minus or a plus. It names no
// file and no line, and its comments and spacing do not count, so it follows the code that it breaks.
type hunk []string

func parseHunks(text string) (hunks []hunk) {
	for part := range strings.SplitSeq(text, "\n@@\n") {
		h := slices.DeleteFunc(strings.Split(part, "\n"), func(line string) bool { return line == "" || code(line[1:]) == "" })
		if len(h) > 0 {
			hunks = append(hunks, h)
		}
	}
	return hunks
}

// code is a line without its comment and its spacing.
func code(line string) string {
	return strings.Join(strings.Fields(lineComment.ReplaceAllString(line, "")), " ")
}

// apply takes the match that is nearest to the invariant's comment in its file. Failing that, it takes
// the only one in its package, or else in the tree.
func (t *tree) apply(h hunk, comment location, patched map[string]source) (file string, edited source, err error) {
	for _, within := range []func(string) bool{
		func(file string) bool { return file == comment.file },
		func(file string) bool { return path.Dir(file) == path.Dir(comment.file) },
		func(string) bool { return true },
	} {
		var found []location
		for _, file := range slices.Sorted(maps.Keys(t.sources)) {
			if within(file) {
				found = append(found, h.matches(file, t.current(file, patched))...)
			}
		}
		if len(found) == 0 {
			continue
		}
		if len(found) > 1 && found[0].file != comment.file {
			return "", edited, fmt.Errorf("fits both %s and %s; give it more lines", found[0], found[1])
		}
		nearest := slices.MinFunc(found, func(a, b location) int { return comment.distance(a) - comment.distance(b) })
		return nearest.file, newSource(h.edit(t.current(nearest.file, patched), nearest.line)), nil
	}
	return "", edited, errors.New("no longer applies: no file has its lines")
}

func (t *tree) current(file string, patched map[string]source) source {
	if s, ok := patched[file]; ok {
		return s
	}
	return t.sources[file]
}

func (h hunk) matches(file string, s source) (found []location) {
	var wanted []string
	for _, line := range h {
		if line[0] != '+' {
			wanted = append(wanted, code(line[1:]))
		}
	}
	for i := 0; len(wanted) > 0 && i+len(wanted) <= len(s.code); i++ {
		if slices.Equal(s.code[i:i+len(wanted)], wanted) {
			found = append(found, location{file, s.codeLines[i]})
		}
	}
	return found
}

// edit returns the source's lines with the hunk applied from a line on.
func (h hunk) edit(s source, from int) []string {
	edited, next := slices.Clone(s.lines[:from]), slices.Index(s.codeLines, from)
	for _, line := range h {
		if line[0] == '+' {
			edited = append(edited, line[1:])
			continue
		}
		at := s.codeLines[next]
		if edited = append(edited, s.lines[from:at]...); line[0] != '-' {
			edited = append(edited, s.lines[at])
		}
		from, next = at+1, next+1
	}
	return append(edited, s.lines[from:]...)
}
