package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	_ "net/http/pprof" // Registers on the default mux, which only --pprof serves.
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/contexts"
	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/cmd/keyload/internal/tuning"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/server"
)

func serveCommand() *cobra.Command {
	var (
		config   = server.Config{Version: version()}
		profiles string
		logJSON  bool
		logLevel slog.Level
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run one node",
		Long: `Runs one node until SIGTERM or Ctrl-C, on which it hands over leadership and stops.

With no flags it is a cluster of one, and other keyload commands find it by themselves.
With --secrets and --peers it is one member of a larger cluster.`,
		Example: `  keyload serve
  keyload serve --name n1 --data /var/lib/keyload --secrets /etc/keyload --advertise db1 \
    --grpc :7400 --http :7401 --raft :7402 --peers db1:7402,db2:7402,db3:7402`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			level := &slog.HandlerOptions{Level: logLevel}
			config.Logger = slog.New(slog.NewTextHandler(os.Stderr, level))
			if logJSON {
				config.Logger = slog.New(slog.NewJSONHandler(os.Stderr, level))
			}
			if profiles != "" {
				if err := serveProfiles(profiles); err != nil {
					return err
				}
			}
			config.MemoryBytes = tuning.Apply()
			return serve(config)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&config.Name, "name", server.DefaultName, "this member's `NAME`, unique in the cluster")
	f.StringVar(&config.Data, "data", server.DefaultData, "the `DIR` that holds this node's data")
	f.StringVar(&config.Secrets, "secrets", "", "the `DIR` written by keyload init (default: its own, in DATA/secrets)")
	f.StringVar(&config.GRPC, "grpc", server.DefaultGRPC, "the `ADDR` to listen on for gRPC and the CLI")
	f.StringVar(&config.HTTP, "http", server.DefaultHTTP, "the `ADDR` to listen on for HTTP")
	f.StringVar(&config.Raft, "raft", server.DefaultRaft, "the `ADDR` to listen on for other members")
	f.StringSliceVar(&config.Peers, "peers", nil, "the Raft `ADDRS` of all members, with commas")
	f.StringVar(&config.Advertise, "advertise", "", "the `HOST` by which others reach this node")
	f.BoolVar(&config.Plaintext, "plaintext", false, "no TLS on client ports, because a proxy provides it")
	f.StringVar(&config.TLSCert, "tls-cert", "", "a PEM `FILE` with the certificate for client ports")
	f.StringVar(&config.TLSKey, "tls-key", "", "a PEM `FILE` with its private key")
	f.StringSliceVar(&config.TLSNames, "tls-names", nil, "further `HOSTS` for the node's own certificate, such as a load balancer's")
	f.StringSliceVar(&config.CORSOrigins, "cors-origins", nil, "the `ORIGINS` whose pages may call the HTTP port")
	f.StringVar(&config.Archive.URL, "archive", "", "keep every commit at this `URL`: a folder, or s3://BUCKET/PREFIX")
	f.StringSliceVar(&config.Archive.Recipients, "archive-recipients", nil, "encrypt the archive to these age public `KEYS`")
	f.DurationVar(&config.Archive.Keep, "archive-keep", 0, "how far back a restore can go (default 168h)")
	f.DurationVar(&config.Archive.BaseEvery, "archive-base-every", 0, "the time between the archive's bases (default 24h)")
	f.Var((*skipList)(&config.Skip), "skip", "refuse the command `ENTRY:COMMAND` that stopped the cluster, as its message says")
	f.StringVar(&profiles, "pprof", "", "serve Go profiles, without a key, on this loopback `ADDR`")
	f.BoolVar(&logJSON, "log-json", false, "write the log as JSON")
	f.TextVar(&logLevel, "log-level", slog.LevelInfo, "the least `LEVEL` to log: debug, info, warn or error")
	options.FromEnvironment(f, "name", "data", "secrets", "grpc", "http", "raft", "peers", "advertise",
		"plaintext", "tls-cert", "tls-key", "tls-names", "cors-origins", "archive", "archive-recipients", "archive-keep", "archive-base-every",
		"skip", "pprof", "log-json", "log-level")
	return cmd
}

func serve(config server.Config) error {
	ctx := terminal.UntilSignal()
	node, err := server.Start(config)
	if err != nil {
		return err
	}
	if config.Secrets == "" {
		withdraw, advice := publish([]string{node.GRPCAddr()}, node.SecretsDir(), node.ClientTLS() != nil && config.TLSCert == "")
		defer withdraw()
		if !terminal.Is(os.Stderr) {
			config.Logger.Info("for the command line", "advice", advice)
		} else if node.WaitReady(ctx) == nil {
			terminal.Note("\nkeyload is ready. Ctrl-C stops it.\n  console  %s/console/\n  key      %s\n%s",
				node.URL(), filepath.Join(node.SecretsDir(), secrets.AdminKeyFile), advice)
		}
	}
	select {
	case <-ctx.Done():
	case <-node.Done():
	}
	closed := node.Close()
	if failure := node.Err(); failure != nil {
		return failure
	}
	return closed
}

// publish lets this user's other commands find a cluster, and says how they can reach it.
func publish(addresses []string, secretsDir string, ownAuthority bool) (withdraw func(), advice string) {
	dir, err := filepath.Abs(secretsDir)
	local := contexts.Context{Addresses: addresses, KeyFile: filepath.Join(dir, secrets.AdminKeyFile)}
	flags := fmt.Sprintf("--addr %s --key-file %s", strings.Join(addresses, ","), local.KeyFile)
	if ownAuthority {
		local.CAFile = filepath.Join(dir, secrets.CAFile)
		flags += " --ca " + local.CAFile
	}
	if err == nil {
		withdraw, err = contexts.Publish(local)
	}
	if err != nil {
		return func() {}, fmt.Sprintf("Other commands do not find this cluster by themselves (%v). Give them: %s", err, flags)
	}
	if current := contexts.Current(); current != contexts.Local || os.Getenv("KEYLOAD_ADDR") != "" {
		return withdraw, "Other commands are set up for another cluster. For this one, give them: --context local"
	}
	return withdraw, "In another terminal, try: keyload cluster status"
}

// Profiles need no key, so they stay on this machine.
func serveProfiles(addr string) error {
	tcp, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil || !tcp.IP.IsLoopback() {
		return options.Usagef("--pprof takes a loopback address, such as 127.0.0.1:6060")
	}
	listener, err := net.ListenTCP("tcp", tcp)
	if err != nil {
		return fmt.Errorf("--pprof: %w", err)
	}
	go func() { _ = (&http.Server{ReadHeaderTimeout: 10 * time.Second}).Serve(listener) }()
	return nil
}
