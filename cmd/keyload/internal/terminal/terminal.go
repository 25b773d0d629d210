// Package terminal deals with the person at the CLI: safe text, questions, progress and Ctrl-C.
package terminal

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/term"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
)

// Is reports whether a file is a terminal.
func Is(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Escape spells out, as JSON would, each character that a terminal might obey.
//
// INVARIANT(terminal-text-is-inert): Stored text never reaches a terminal as a control character.
func Escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// Guard returns the file itself, unless it is a terminal. Then whole lines are escaped on their
// way to it, which changes no JSON value.
func Guard(file *os.File) io.Writer {
	if !Is(file) {
		return file
	}
	return &escaper{to: file}
}

type escaper struct {
	to      io.Writer
	partial []byte
}

func (e *escaper) Write(p []byte) (int, error) {
	e.partial = append(e.partial, p...)
	for {
		line, rest, whole := bytes.Cut(e.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		if _, err := fmt.Fprintln(e.to, Escape(string(line))); err != nil {
			return 0, err
		}
		e.partial = rest
	}
}

// Note tells the user something that is no part of a command's output.
func Note(format string, args ...any) {
	fmt.Fprintf(Guard(os.Stderr), format+"\n", args...)
}

// Confirm asks before something that cannot be undone. Where there is nobody to ask, it refuses.
func Confirm(action string) error {
	// INVARIANT(destruction-is-confirmed): Nothing is destroyed on a guess at the user's consent.
	if !Is(os.Stdin) {
		return options.Usagef("this would %s; add --yes to go ahead", action)
	}
	fmt.Fprintf(os.Stderr, "This will %s. Go ahead? [y/N] ", Escape(action))
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// UntilSignal returns a context that ends with the first SIGINT or SIGTERM. A second one ends the
// process, as does any before this call.
func UntilSignal() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}
