// Package options holds what all of the CLI's commands share: usage errors, and flags that a
// KEYLOAD_ variable can stand in for.
package options

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A UsageError is a mistake on the command line. Nothing was done.
type UsageError struct{ error }

// Usagef makes a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

func (e UsageError) Unwrap() error { return e.error }

const variableAnnotation = "variable"

// FromEnvironment gives each of these flags a variable. Other flags have none: a variable left in
// a shell must not confirm a deletion or become a payload.
func FromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flag := flags.Lookup(name)
		variable := "KEYLOAD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag.Annotations = map[string][]string{variableAnnotation: {variable}}
		flag.Usage += " [$" + variable + "]"
	}
}

// Complete sets the flags that were not given from their variables. They stay unchanged in pflag's
// sense. It refuses a setting that was given empty: an unset shell variable must not send a
// command to the default cluster or database.
func Complete(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if given := flag.Value.String(); flag.Changed && (given == "" || given == "[]") && strings.HasPrefix(flag.Value.Type(), "string") {
			err = Usagef("--%s is empty; give it a value, or leave it out", flag.Name)
		}
		for _, variable := range flag.Annotations[variableAnnotation] {
			if value := os.Getenv(variable); value != "" && !flag.Changed {
				if bad := flag.Value.Set(value); bad != nil {
					err = Usagef("%s: %w", variable, bad)
				}
			}
		}
	})
	return err
}

// AllowBeforeVerb tells the commands that hold others which flags take no value, so that the word
// after one is still taken for a noun or a verb.
func AllowBeforeVerb(cmd *cobra.Command, switches ...string) {
	for _, name := range switches {
		if cmd.HasSubCommands() && cmd.PersistentFlags().Lookup(name) == nil {
			cmd.Flags().Bool(name, false, "")
			cmd.Flags().Lookup(name).Hidden = true
		}
	}
	for _, sub := range cmd.Commands() {
		AllowBeforeVerb(sub, switches...)
	}
}

// Noun makes a command that only holds verbs.
func Noun(name, short string, verbs ...*cobra.Command) *cobra.Command {
	noun := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		// An unknown verb is the mistake to report, not the flags that came with it.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return Usagef("%s has no verb %q; did you mean %s?", name, args[0], strings.Join(near, " or "))
			}
			return Usagef("%s has no verb %q", name, args[0])
		},
	}
	noun.AddCommand(verbs...)
	return noun
}
