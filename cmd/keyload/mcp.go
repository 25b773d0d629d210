package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/api/mcp/stdio"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
)

func mcpCommand(target *remote.Target) *cobra.Command {
	options := mcp.Options{Version: version()}
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve every operation as an MCP tool, on standard input and output",
		Long: `Lets an MCP client that starts programs use a cluster, with your key and its grants.
Clients that speak HTTP need no command: every node serves the same tools at /mcp.`,
		Example: "  keyload mcp --read-only\n  keyload mcp --addr db1:7400,db2:7400,db3:7400 --ca ca.pem --key-file agent.key",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cluster, err := target.Connect()
			if err != nil {
				return err
			}
			defer cluster.Close()
			ctx := terminal.UntilSignal()
			err = stdio.Serve(ctx, os.Stdin, os.Stdout, stdio.Config{Options: options, Client: cluster.Client, Timeout: cluster.Timeout})
			if ctx.Err() != nil {
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&options.ReadOnly, "read-only", false, "offer only the tools that change nothing")
	cmd.Flags().AddFlagSet(target.Flags)
	return cmd
}
