package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/internal/secrets"
)

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init DIR",
		Short:   "Write the secrets of a new cluster",
		Long:    "Writes the admin key and the certificate authority that the members of one cluster share.\nIt never replaces existing secrets.",
		Example: "  keyload init secrets",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir := args[0]
			if err := secrets.Init(dir); err != nil {
				return err
			}
			fmt.Printf("Wrote a cluster's secrets. Copy %s to each member, and name it with `keyload serve --secrets`.\n", dir)
			fmt.Printf("  %s  the admin's key\n", filepath.Join(dir, secrets.AdminKeyFile))
			fmt.Printf("  %s     what clients trust; no secret\n", filepath.Join(dir, secrets.CAFile))
			fmt.Printf("  %s     for members only\n", filepath.Join(dir, secrets.CAKeyFile))
			return nil
		},
	}
}
