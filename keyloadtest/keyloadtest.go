// Package keyloadtest runs real keyload nodes inside a Go test, on loopback and in a temporary
// folder. They stop when the test ends.
//
//	func TestPlaceOrder(t *testing.T) {
//		c := keyloadtest.Start(t)
//		…
//	}
package keyloadtest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/server"
)

const (
	anyPort = "127.0.0.1:0"
	// patience is for a machine that is very busy.
	patience = time.Minute
)

// Start starts an empty cluster of one node, and returns a client with its admin key.
func Start(t testing.TB) *client.Client {
	t.Helper()
	return StartCluster(t, 1).Client()
}

// Cluster is a cluster in the test's own process. Its methods are for the test's goroutine.
type Cluster struct {
	// Nodes holds the members, named n1, n2 and so on. Restart replaces an element.
	Nodes []*server.Server

	t       testing.TB
	configs []server.Config
	// ahead is how far Advance has put the cluster's time before this machine's.
	ahead time.Duration
}

// StartCluster starts an empty cluster, and returns once every node is ready. Each option is given
// each node's settings to change. Warnings and errors go to the test's log.
func StartCluster(t testing.TB, size int, options ...func(*server.Config)) *Cluster {
	t.Helper()
	dir := t.TempDir()
	c := &Cluster{t: t}
	t.Cleanup(c.close)
	c.check(secrets.Init(filepath.Join(dir, "secrets")))

	listeners, peers := make([]net.Listener, size), make([]string, size)
	for i := range size {
		listener, err := net.Listen("tcp", anyPort)
		c.check(err)
		t.Cleanup(func() { _ = listener.Close() })
		listeners[i], peers[i] = listener, listener.Addr().String()
	}
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	for i, listener := range listeners {
		name := fmt.Sprintf("n%d", i+1)
		config := server.Config{
			Name: name, Data: filepath.Join(dir, name), Secrets: filepath.Join(dir, "secrets"), Peers: peers,
			GRPC: anyPort, HTTP: anyPort, RaftListener: listener, Logger: log.With("node", name),
			MinFreeBytes: 1, // A nearly full temporary folder is no reason to fail a test.
		}
		for _, option := range options {
			option(&config)
		}
		node, err := server.Start(config)
		c.check(err)
		config.GRPC, config.HTTP = samePort(config.GRPC, node.GRPCAddr()), samePort(config.HTTP, node.HTTPAddr())
		config.Raft, config.RaftListener = listener.Addr().String(), nil
		c.Nodes, c.configs = append(c.Nodes, node), append(c.configs, config)
	}
	c.waitReady(c.Nodes...)
	return c
}

// samePort is the address to listen on again, once a port has been picked.
func samePort(asked, advertised string) string {
	host, _, _ := net.SplitHostPort(asked)
	_, port, _ := net.SplitHostPort(advertised)
	return net.JoinHostPort(host, port)
}

// Addrs returns the nodes' gRPC addresses.
func (c *Cluster) Addrs() []string {
	var addresses []string
	for _, node := range c.Nodes {
		addresses = append(addresses, node.GRPCAddr())
	}
	return addresses
}

// AdminKey returns the key of the principal "admin".
func (c *Cluster) AdminKey() string { return c.Nodes[0].AdminKey() }

// Data returns the folder of a node.
func (c *Cluster) Data(i int) string { return c.configs[i].Data }

// Client returns a new client of all nodes, with the admin key.
func (c *Cluster) Client() *client.Client {
	c.t.Helper()
	return c.Connect(client.Config{})
}

// Connect returns a client that is closed when the test ends. Addresses and Key default to all
// nodes and the admin key, and never to the environment's.
func (c *Cluster) Connect(config client.Config) *client.Client {
	c.t.Helper()
	if len(config.Addresses) == 0 {
		config.Addresses = c.Addrs()
	}
	config.Key = cmp.Or(config.Key, c.AdminKey())
	if config.TLS == nil && config.CAFile == "" {
		config.TLS = c.Nodes[0].ClientTLS()
		config.Plaintext = config.TLS == nil
	}
	connected, err := client.New(config)
	c.check(err)
	c.t.Cleanup(func() { _ = connected.Close() })
	return connected
}

// Leader waits until a node leads, and returns its index.
func (c *Cluster) Leader() int {
	c.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		for i, node := range c.Nodes {
			if node.IsLeader() {
				return i
			}
		}
	}
	c.t.Fatal("keyloadtest: no node leads")
	return 0
}

// Stop stops a node in good order, as SIGTERM would.
func (c *Cluster) Stop(i int) {
	c.t.Helper()
	c.check(c.Nodes[i].Close())
}

// Restart stops the nodes if they run, starts them on the same folders and ports, and waits until
// they are ready. For that, a majority must then be running.
func (c *Cluster) Restart(indexes ...int) {
	c.t.Helper()
	var started []*server.Server
	for _, i := range indexes {
		c.Stop(i)
		node, err := server.Start(c.configs[i])
		c.check(err)
		node.AdvanceClock(c.Now())
		c.Nodes[i], started = node, append(started, node)
	}
	c.waitReady(started...)
	c.finishChores()
}

func (c *Cluster) waitReady(nodes ...*server.Server) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, node := range nodes {
		c.check(node.WaitReady(ctx))
	}
}

// close stops the followers first, so that nobody waits for a hand-over.
func (c *Cluster) close() {
	for _, leaders := range []bool{false, true} {
		var closing sync.WaitGroup
		for _, node := range c.Nodes {
			if leaders || !node.IsLeader() {
				closing.Go(func() { _ = node.Close() })
			}
		}
		closing.Wait()
	}
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("keyloadtest: %v", err)
	}
}
