package verbs

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/textfile"
	"github.com/keyload/keyload/commands"
)

// Indentation can make a file much larger than the command in it.
const maxInputBytes = 4 * commands.MaxCommandBytes

// input reads the JSON values of one command line.
type input struct{ stdinTaken bool }

// json takes a JSON value, @FILE, or - for standard input.
func (in *input) json(text string) (jsontext.Value, error) {
	value, hint := []byte(text), `; a string needs its quotes, as in '"text"', and a file an @ before its name`
	if strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
		hint = "; check its commas, and that names and strings are in double quotes"
	} else if name, isFile := strings.CutPrefix(text, "@"); isFile || text == "-" {
		var err error
		if value, err = in.read(name); err != nil {
			return nil, err
		}
		hint = ""
	}
	if problem := commands.AsProblem(commands.JSONProblem(json.Unmarshal(value, new(jsontext.Value)))); problem != nil {
		return nil, options.Usagef("%s%s", strings.TrimPrefix(problem.Detail, "the input "), hint)
	}
	return bytes.TrimSpace(value), nil
}

func (in *input) read(name string) (content []byte, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return nil, fmt.Errorf("cannot be read: %w", err)
		}
		defer file.Close()
	} else if in.stdinTaken {
		return nil, options.Usagef("cannot come from standard input too; use @FILE")
	} else {
		in.stdinTaken = true
	}
	content, err = io.ReadAll(io.LimitReader(textfile.Decode(file), maxInputBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	} else if len(content) > maxInputBytes {
		return nil, fmt.Errorf("is larger than a command can be (%d bytes); split it, or use keyload import", commands.MaxCommandBytes)
	}
	return content, nil
}
