package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

const variableAnnotation = "variable"

// fromEnvironment lets a KEYLOAD_ variable stand in for each of these flags. Other flags have none:
// a variable left in a shell must not confirm a deletion or become a payload.
func fromEnvironment(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flag := flags.Lookup(name)
		variable := "KEYLOAD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag.Annotations = map[string][]string{variableAnnotation: {variable}}
		flag.Usage += " [$" + variable + "]"
	}
}

func readEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[variableAnnotation] {
			if value := os.Getenv(variable); value != "" && !flag.Changed {
				if bad := flag.Value.Set(value); bad != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", variable, bad))
				}
			}
		}
	})
	return err
}
