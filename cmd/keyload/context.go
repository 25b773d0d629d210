package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/contexts"
	"github.com/keyload/keyload/cmd/keyload/internal/display"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
)

func contextCommand(target *remote.Target) *cobra.Command {
	save := &cobra.Command{
		Use:     "save NAME",
		Short:   "Remember a cluster's addresses, your key and a scope",
		Long:    "Remembers what the flags and variables say, in a file that only you can read.\nThe key is sent to these addresses only.",
		Example: "  keyload context save prod --addr db1:7400,db2:7400,db3:7400 --ca ca.pem --key-file admin.key",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			c, err := target.Resolve()
			if err == nil && c.CAFile != "" {
				c.CAFile, err = filepath.Abs(c.CAFile)
			}
			if err == nil {
				err = contexts.Save(args[0], c)
			}
			if err == nil && contexts.Current() != args[0] {
				fmt.Printf("Saved. Name it with --context %s, or make it the default: keyload context use %[1]s\n", args[0])
			}
			return err
		},
	}
	save.Flags().AddFlagSet(target.Flags)
	named := func(verb, short string, do func(name string) error) *cobra.Command {
		return &cobra.Command{
			Use: verb + " NAME", Short: short, Example: "  keyload context " + verb + " prod", Args: cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return do(args[0]) },
			ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
				names, _ := contexts.Names()
				return names, cobra.ShellCompDirectiveNoFileComp
			},
		}
	}
	return options.Noun("context", "Remember clusters by name", save,
		named("use", "Make a context the default; local is your running keyload serve or dev", contexts.Use),
		&cobra.Command{Use: "list", Short: "List the contexts", Example: "  keyload context list", Args: cobra.NoArgs, RunE: listContexts},
		named("delete", "Forget a context, and its copy of the key", contexts.Delete))
}

func listContexts(*cobra.Command, []string) error {
	names, err := contexts.Names()
	if err != nil {
		return err
	}
	var rows [][]string
	for _, name := range names {
		c, failed := contexts.Load(name)
		err = cmp.Or(err, failed)
		inUse := ""
		if name == contexts.Current() {
			inUse = "yes"
		}
		rows = append(rows, []string{name, inUse, strings.Join(c.Addresses, ","), c.Tenant, c.Database, c.Partition})
	}
	return cmp.Or(display.New(false).Table([]string{"name", "default", "addresses", "tenant", "database", "partition"}, rows), err)
}
