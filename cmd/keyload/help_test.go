package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/verbs"
	"github.com/keyload/keyload/commands"
)

func leaves(commands ...*cobra.Command) (found []*cobra.Command) {
	for _, cmd := range commands {
		if cmd.HasSubCommands() {
			found = append(found, leaves(cmd.Commands()...)...)
		} else {
			found = append(found, cmd)
		}
	}
	return found
}

func TestEveryOperationHasAVerb(t *testing.T) {
	root := rootCommand()
	for _, op := range commands.Operations() {
		if cmd, rest, err := root.Find(strings.Split(op.Name, "/")); err != nil || len(rest) > 0 || cmd.HasSubCommands() {
			t.Errorf("%s has no verb", op.Name)
		}
	}
	for _, cmd := range leaves(root) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a summary or an example", cmd.CommandPath())
		}
	}
}

// With an address and no key, a verb gets as far as a checked request, and no further.
func TestEveryExampleOfAVerbMakesAValidRequest(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("KEYLOAD_KEY", "")
	if err := os.WriteFile("order.json", []byte(`{"mutations": [{"enqueue": {"queue": "q", "data": 1}}]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	word := regexp.MustCompile(`'[^']*'|\S+`)
	for _, cmd := range leaves(verbs.Commands(remote.NewTarget())...) {
		for example := range strings.SplitSeq(cmd.Example, "\n") {
			args := word.FindAllString(example, -1)[1:]
			for i := range args {
				args[i] = strings.Trim(args[i], "'")
			}
			root := rootCommand()
			root.SetArgs(append(args, "--addr", "127.0.0.1:1"))
			if err := root.Execute(); err == nil || !strings.HasPrefix(err.Error(), "there is no key") {
				t.Errorf("%s: %v", example, err)
			}
		}
	}
}
