package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/internal/localcluster"
)

// buildKeyload builds the checkout as the README says, with the versions of its own go.mod.
func buildKeyload(ctx context.Context, binary string) error {
	checkout, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/keyload/keyload"))
	if err == nil {
		_, err = output(exec.CommandContext(ctx, "go", "build", "-C", checkout, "-o", binary, "./cmd/keyload"))
	}
	return err
}

// A cluster is three keyload processes with default settings, and the admin's Go client.
type cluster struct {
	*localcluster.Cluster
	*trial
	client  *client.Client
	service keyloadService
	leader  *localcluster.Node // As of the start.
}

// A nodeHook is called before each start of a node.
type nodeHook func(*localcluster.Node) error

func startCluster(ctx context.Context, t *trial, hook nodeHook) (*cluster, error) {
	nodes, err := localcluster.New(ctx, localcluster.Config{
		Binary: t.binary, Dir: t.dir,
		Prepare: func(n *localcluster.Node, cmd *exec.Cmd) error {
			if addr, ok := t.pprofAddrs[n.Name]; ok {
				cmd.Args = append(cmd.Args, "--pprof", addr)
			}
			if hook == nil {
				return nil
			}
			return hook(n)
		},
	})
	if err != nil {
		return nil, err
	}
	t.cleanup(nodes.Close)
	addrs, err := freeAddrs(len(nodes.Nodes))
	if err != nil {
		return nil, err
	}
	for i, n := range nodes.Nodes {
		t.logs = append(t.logs, n.LogPath)
		if t.profiles != "" || t.servesPprof {
			t.pprofAddrs[n.Name] = addrs[i]
		}
	}
	if err := nodes.Start(ctx); err != nil {
		return nil, err
	}
	c := &cluster{Cluster: nodes, trial: t}
	if c.leader, err = c.Leader(ctx); err != nil {
		return nil, err
	}
	if t.profiles != "" {
		t.pprofAddrs["leader"] = t.pprofAddrs[c.leader.Name]
		delete(t.pprofAddrs, c.leader.Name)
	}
	c.client, err = c.dial(ctx, c.AdminKey)
	c.service = newKeyloadService(c.client)
	return c, err
}

// withCluster runs do on a new cluster, in a trial of its own.
func (s *settings) withCluster(ctx context.Context, name string, hook nodeHook, do func(*cluster) error) error {
	return s.try(name, func(t *trial) error {
		c, err := startCluster(ctx, t, hook)
		if err != nil {
			return err
		}
		return do(c)
	})
}

func (c *cluster) dial(ctx context.Context, key string) (*client.Client, error) {
	dialled, err := client.Dial(ctx, client.Config{Addresses: append([]string{c.leader.GRPC}, c.GRPCAddrs()...), Key: key})
	if err == nil {
		c.cleanup(func() { _ = dialled.Close() })
	}
	return dialled, err
}

// cli prepares a run of the keyload command, as admin.
func (c *cluster) cli(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.binary, args...)
	cmd.Env = append(cmd.Environ(), c.Env()...)
	return cmd
}

func (c *cluster) follower(ctx context.Context) (*localcluster.Node, error) {
	leader, err := c.Leader(ctx)
	if leader == c.Nodes[0] {
		return c.Nodes[1], err
	}
	return c.Nodes[0], err
}

// metric gives one of a node's figures.
func (c *cluster) metric(ctx context.Context, n *localcluster.Node, name string) (float64, error) {
	metrics, err := localcluster.Fetch(ctx, keepAlive, "http://"+n.HTTP+"/metrics", c.AdminKey, nil)
	if err != nil {
		return 0, err
	}
	figure := regexp.MustCompile(`(?m)^(?:keyload_)?` + name + ` (\S+)$`).FindSubmatch(metrics)
	if figure == nil {
		return 0, fmt.Errorf("%s is not reported", name)
	}
	return strconv.ParseFloat(string(figure[1]), 64)
}

// heap gives the bytes of heap that a node is using, garbage included.
func (c *cluster) heap(ctx context.Context, n *localcluster.Node) (float64, error) {
	return c.metric(ctx, n, "go_memstats_heap_inuse_bytes")
}

// bytesWritten gives a node's share of what the disk has been sent, and what its store has written.
// Each is 0 where it is not known: off Linux, and for the first release.
func (c *cluster) bytesWritten(ctx context.Context, n *localcluster.Node) (written diskUse) {
	var folder unix.Stat_t
	_ = unix.Stat(n.DataDir, &folder)
	device := uint64(folder.Dev) //nolint:unconvert // The type differs between systems.
	counters, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(device), unix.Minor(device)))
	if fields := strings.Fields(string(counters)); len(fields) > 6 {
		sectors, _ := strconv.ParseFloat(fields[6], 64)
		written.all = 512 * sectors / float64(len(c.Nodes))
	}
	written.state, _ = c.metric(ctx, n, "store_written_bytes_total")
	return written
}

// files visits the files of a running node, which may come and go meanwhile.
func files(n *localcluster.Node, visit func(path string, info fs.FileInfo)) error {
	return filepath.Walk(n.DataDir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			visit(path, info)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
		return nil
	})
}

// diskUse is the space that a node's folder takes.
type diskUse struct {
	all   float64
	state float64 // Without the Raft log, whose size has a bound.
}

func diskUseOf(n *localcluster.Node) (use diskUse, err error) {
	err = files(n, func(path string, info fs.FileInfo) {
		size := 512 * float64(info.Sys().(*syscall.Stat_t).Blocks)
		use.all += size
		if filepath.Base(filepath.Dir(path)) == "state" || filepath.Base(path) == "state.db" { // The first release had one file.
			use.state += size
		}
	})
	return use, err
}
