package mutation

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Mutant is a patch that breaks one invariant, and the test that must notice.
type Mutant struct {
	Name    string // The patch's file name without ".patch": an invariant, or "invariant.variant".
	Package string // As given to go test, such as "./fsm".
	Test    string
	Sources map[string]string // The patched text of each file, by its path from the root.
}

// Invariant names the rule that m breaks. A rule may have several mutants.
func (m Mutant) Invariant() string {
	name, _, _ := strings.Cut(m.Name, ".")
	return name
}

type hunk struct {
	file          string
	line          int
	before, after []string
}

var (
	testLine = regexp.MustCompile(`^Test: (\./\S*) ((?:Test|Fuzz|Example)\S*)\s*$`)
	hunkLine = regexp.MustCompile(`^@@(?: -(\d+))?`)
)

// load reads a patch and applies it in memory.
func load(root, name string) (Mutant, error) {
	text, err := os.ReadFile(filepath.Join(root, patchPath(name)))
	if err != nil {
		return Mutant{}, err
	}
	lines := strings.Split(strings.TrimRight(string(text), "\n"), "\n")
	header := testLine.FindStringSubmatch(lines[0])
	if header == nil {
		return Mutant{}, errors.New(`its first line must be like "Test: ./package TestName"`)
	}
	m := Mutant{Name: name, Package: header[1], Test: header[2], Sources: map[string]string{}}
	for _, h := range parseHunks(lines[1:]) {
		source, patched := m.Sources[h.file]
		if !patched {
			original, err := os.ReadFile(filepath.Join(root, h.file))
			if err != nil {
				return Mutant{}, err
			}
			source = string(original)
		}
		if m.Sources[h.file], err = h.apply(source); err != nil {
			return Mutant{}, err
		}
	}
	if len(m.Sources) == 0 {
		return Mutant{}, errors.New("it holds no unified diff")
	}
	return m, nil
}

func parseHunks(lines []string) []*hunk {
	var hunks []*hunk
	var file string
	current := new(hunk) // Takes whatever precedes a file's first hunk.
	for _, line := range lines {
		switch {
		case strings.HasPrefix(line, "--- "), strings.HasPrefix(line, "diff "):
			current = new(hunk)
		case strings.HasPrefix(line, "+++ b/"):
			file, _, _ = strings.Cut(strings.TrimPrefix(line, "+++ b/"), "\t")
		case hunkLine.MatchString(line):
			current = &hunk{file: file}
			current.line, _ = strconv.Atoi(hunkLine.FindStringSubmatch(line)[1])
			hunks = append(hunks, current)
		case strings.HasPrefix(line, "-"):
			current.before = append(current.before, line[1:])
		case strings.HasPrefix(line, "+"):
			current.after = append(current.after, line[1:])
		case !strings.HasPrefix(line, `\`):
			context := strings.TrimPrefix(line, " ")
			current.before, current.after = append(current.before, context), append(current.after, context)
		}
	}
	return hunks
}

// apply finds the hunk by its text, so that it outlives edits elsewhere in the file. The line
// number only chooses between equal matches.
func (h *hunk) apply(source string) (string, error) {
	lines := strings.Split(source, "\n")
	distance := func(at int) int { return max(at+1-h.line, h.line-at-1) }
	best := -1
	for at := 0; len(h.before) > 0 && at+len(h.before) <= len(lines); at++ {
		if slices.Equal(lines[at:at+len(h.before)], h.before) && (best < 0 || distance(at) < distance(best)) {
			best = at
		}
	}
	if best < 0 {
		return "", fmt.Errorf("it no longer applies: %s lacks the lines of the hunk at line %d", h.file, h.line)
	}
	return strings.Join(slices.Replace(lines, best, best+len(h.before), h.after...), "\n"), nil
}
