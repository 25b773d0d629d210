// Package localcluster runs a cluster of real keyload processes on this machine's loopback.
package localcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// Config describes a cluster. Binary and Dir are required.
type Config struct {
	Binary string // The keyload executable.
	Dir    string // Holds secrets/, and n1/ and n1.log for each node. What is there is used again.
	Nodes  int    // Three if zero.

	// BasePort is the first node's gRPC port. Its HTTP and Raft ports follow, and each further node
	// starts ten higher. If zero, free ports are chosen, which differ from one run to the next.
	BasePort int

	// Prepare, if set, is called before each start of a node, on the thread that will start the
	// process. That thread is used for nothing else.
	Prepare func(*Node, *exec.Cmd) error
}

// A Cluster is a set of nodes that share secrets. Its methods are safe for concurrent use.
type Cluster struct {
	Nodes      []*Node
	SecretsDir string
	AdminKey   string

	config Config
	ports  portSet
}

// Start makes a cluster, starts its nodes and waits until all are ready.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	c, err := New(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := c.Start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// New chooses a cluster's addresses and, if they are free, writes its secrets. It starts no node.
func New(ctx context.Context, config Config) (*Cluster, error) {
	if config.Nodes == 0 {
		config.Nodes = 3
	}
	c := &Cluster{config: config, SecretsDir: filepath.Join(config.Dir, "secrets")}
	for i := range config.Nodes {
		name := fmt.Sprintf("n%d", i+1)
		dir := filepath.Join(config.Dir, name)
		n := &Node{Name: name, DataDir: dir, LogPath: dir + ".log", cluster: c, binary: config.Binary}
		for offset, addr := range []*string{&n.GRPC, &n.HTTP, &n.Raft} {
			port := config.BasePort + 10*i + offset
			var err error
			if config.BasePort == 0 {
				port, err = c.ports.reserve()
			} else {
				err = checkFree(port)
			}
			if err != nil {
				c.Close()
				return nil, err
			}
			*addr = loopback(port)
		}
		c.Nodes = append(c.Nodes, n)
	}
	if err := c.initSecrets(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) initSecrets(ctx context.Context) error {
	if err := os.MkdirAll(c.config.Dir, 0o700); err != nil {
		return err
	}
	keyFile := filepath.Join(c.SecretsDir, "admin.key")
	if _, err := os.Stat(keyFile); errors.Is(err, fs.ErrNotExist) {
		if out, err := exec.CommandContext(ctx, c.config.Binary, "init", c.SecretsDir).CombinedOutput(); err != nil {
			return fmt.Errorf("keyload init: %w: %s", err, out)
		}
	}
	key, err := os.ReadFile(keyFile)
	c.AdminKey = strings.TrimSpace(string(key))
	return err
}

// Start starts every node that is not running, and waits until all are ready.
func (c *Cluster) Start(ctx context.Context) error {
	for _, n := range c.Nodes {
		if err := n.Start(); err != nil {
			return err
		}
	}
	return c.WaitReady(ctx)
}

// WaitReady waits until every node is ready. It fails as soon as one has exited.
func (c *Cluster) WaitReady(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		var waiting error
		for _, n := range c.Nodes {
			done, err := n.checkReady(ctx)
			if done && err != nil {
				return true, err
			}
			waiting = errors.Join(waiting, err)
		}
		return waiting == nil, waiting
	})
}

// GRPCAddrs gives each node's gRPC address.
func (c *Cluster) GRPCAddrs() []string { return c.addrs(func(n *Node) string { return n.GRPC }) }

func (c *Cluster) addrs(of func(*Node) string) []string {
	addrs := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		addrs[i] = of(n)
	}
	return addrs
}

// Env gives the variables that point the CLI at this cluster as its admin.
func (c *Cluster) Env() []string {
	return []string{"KEYLOAD_ADDR=" + strings.Join(c.GRPCAddrs(), ","), "KEYLOAD_KEY=" + c.AdminKey}
}

// Leader waits until a running node says that it leads, and gives that node.
func (c *Cluster) Leader(ctx context.Context) (*Node, error) {
	var leader *Node
	err := poll(ctx, func() (bool, error) {
		for _, n := range c.Nodes {
			var status struct{ Leader string }
			body, err := n.probe(ctx, "/v1/cluster/status", c.AdminKey, []byte("{}"))
			if err == nil && json.Unmarshal(body, &status) == nil && status.Leader == n.Name {
				leader = n
				return true, nil
			}
		}
		return false, errors.New("no node leads")
	})
	return leader, err
}

// Stop asks every node to shut down, and waits for that. When ctx ends, it kills those left.
func (c *Cluster) Stop(ctx context.Context) error {
	errs := make([]error, len(c.Nodes))
	var wg sync.WaitGroup
	for i, n := range c.Nodes {
		wg.Go(func() { errs[i] = n.Stop(ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Close kills the nodes that still run and gives up their ports. Their files stay.
func (c *Cluster) Close() {
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.ports.release()
}

// poll calls try until it is done. If ctx ends first, the error includes try's last one.
func poll(ctx context.Context, try func() (done bool, err error)) error {
	for {
		done, err := try()
		if done {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(25 * time.Millisecond):
		}
	}
}
