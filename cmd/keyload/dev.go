package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/demo"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/internal/secrets"
)

// ownNodes describes nodes that run this binary, and that variables meant for a real node leave
// alone.
func ownNodes() (localcluster.Config, error) {
	binary, err := os.Executable()
	return localcluster.Config{Binary: binary, Prepare: func(_ *localcluster.Node, cmd *exec.Cmd) error {
		cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "KEYLOAD_") })
		return nil
	}}, err
}

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "demo",
		Short:   "Watch a commit survive the death of its leader",
		Long:    "Starts three nodes, places an order, kills the leader, retries and works the job.\nIt leaves nothing behind.",
		Example: "  keyload demo",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			config, err := ownNodes()
			if err != nil {
				return err
			}
			return demo.Run(terminal.UntilSignal(), os.Stdout, config)
		},
	}
}

func devCommand() *cobra.Command {
	var (
		dir  string
		port uint16
	)
	cmd := &cobra.Command{
		Use:     "dev",
		Short:   "Run three nodes on this machine",
		Long:    "Runs three node processes on loopback until Ctrl-C. Their data stays for the next run.\nOther keyload commands find the cluster by themselves.",
		Example: "  keyload dev\n  keyload dev --data /tmp/trial --port 8400",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			config, err := ownNodes()
			if err != nil {
				return err
			}
			config.Dir, config.BasePort = dir, int(port)
			return dev(terminal.UntilSignal(), config)
		},
	}
	cmd.Flags().StringVar(&dir, "data", "keyload-dev", "the `DIR` for the nodes' data, logs and secrets")
	cmd.Flags().Uint16Var(&port, "port", 7400, "the first node's gRPC `PORT`; HTTP and Raft follow, and each further node starts ten higher")
	return cmd
}

func dev(ctx context.Context, config localcluster.Config) error {
	cluster, err := localcluster.New(ctx, config)
	if _, taken := errors.AsType[*net.OpError](err); taken {
		return fmt.Errorf("%w; stop what uses the port, or choose others with --port", err)
	} else if err != nil {
		return err
	}
	defer cluster.Close()
	withdraw, advice := publish(cluster.GRPCAddrs(), cluster.SecretsDir, false)
	defer withdraw()
	if err := cluster.Start(ctx); err != nil {
		return err
	}
	fmt.Println("Three nodes are ready. Ctrl-C stops them.")
	exited := make(chan *localcluster.Node, len(cluster.Nodes))
	for _, n := range cluster.Nodes {
		fmt.Printf("  %s  pid %d  gRPC %s  console http://%s/console/  log %s\n", n.Name, n.PID(), n.GRPC, n.HTTP, n.LogPath)
		go func() { <-n.Exited(); exited <- n }()
	}
	fmt.Printf("  key %s\n%s\n", filepath.Join(cluster.SecretsDir, secrets.AdminKeyFile), advice)
	// A node that dies stays down, so that the user can watch the others go on.
	for range cluster.Nodes {
		select {
		case n := <-exited:
			terminal.Note("%s has stopped; see %s", n.Name, n.LogPath)
		case <-ctx.Done():
			stopping, cancel := context.WithTimeout(context.Background(), 30*time.Second)
			defer cancel()
			return cluster.Stop(stopping)
		}
	}
	return errors.New("all nodes have stopped")
}
