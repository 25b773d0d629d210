// Package rig runs a cluster whose disks, clocks and network a test controls.
package rig

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/jepsen/disk"
	"github.com/keyload/keyload/jepsen/network"
)

// A Rig is a running cluster.
type Rig struct {
	*localcluster.Cluster
	Nodes  []*Node
	Binary string
	Dir    string
}

// A Node is a member and its surroundings.
type Node struct {
	*localcluster.Node
	Disk *disk.Disk
	// Links carry the connections that this node makes to each other node.
	Links map[*Node]*network.Link
	// Damaged is set while the node's files may hold damage, and so it may answer Corruption.
	Damaged atomic.Bool

	orders string
}

// Config describes a rig.
type Config struct {
	Binary string // Must be built with the "faults" tag.
	Dir    string
	Nodes  int
	// Tuning lowers the thresholds that the binary passes through fault.Tune.
	Tuning map[string]int64
	// Env has further variables for the nodes.
	Env []string
}

// Start starts a cluster and waits until it is ready.
func Start(ctx context.Context, config Config) (*Rig, error) {
	r := &Rig{Binary: config.Binary, Dir: config.Dir}
	byName := map[string]*Node{}
	var err error
	r.Cluster, err = localcluster.New(ctx, localcluster.Config{
		Binary: config.Binary, Dir: config.Dir, Nodes: config.Nodes,
		Prepare: func(n *localcluster.Node, cmd *exec.Cmd) error {
			cmd.Env = append(append(os.Environ(), config.Env...), byName[n.Name].Orders())
			return byName[n.Name].Disk.Attach()
		},
	})
	if err != nil {
		return nil, err
	}
	for _, n := range r.Cluster.Nodes {
		byName[n.Name] = &Node{Node: n, Links: map[*Node]*network.Link{}, orders: n.DataDir + ".orders"}
		r.Nodes = append(r.Nodes, byName[n.Name])
	}
	for _, n := range r.Nodes {
		err = errors.Join(err, r.surround(n, config.Tuning))
	}
	if err == nil {
		err = r.Start(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Rig) surround(n *Node, tuning map[string]int64) (err error) {
	if n.Disk, err = disk.New(n.DataDir); err != nil {
		return err
	}
	err = os.Mkdir(n.orders, 0o700)
	for name, value := range tuning {
		err = errors.Join(err, n.order("tune-"+name, strconv.FormatInt(value, 10)))
	}
	for _, peer := range r.Others(n) {
		link, linkErr := network.NewLink(peer.Raft)
		if linkErr != nil {
			return linkErr
		}
		n.Links[peer] = link
		err = errors.Join(err, n.order("route-"+peer.Raft, link.Addr()))
	}
	return err
}

// Others gives all nodes but n.
func (r *Rig) Others(n *Node) []*Node {
	var others []*Node
	for _, other := range r.Nodes {
		if other != n {
			others = append(others, other)
		}
	}
	return others
}

// Close kills the nodes and ends their links. Their files stay.
func (r *Rig) Close() {
	r.Cluster.Close()
	for _, n := range r.Nodes {
		n.Disk.Set(disk.Health{})
		for _, link := range n.Links {
			link.Close()
		}
	}
}

// Orders gives the variable that makes a process follow the node's orders.
func (n *Node) Orders() string { return "KEYLOAD_FAULT_ORDERS=" + n.orders }

// order leaves an order for the node's fault package.
func (n *Node) order(name, value string) error {
	next := filepath.Join(n.orders, "next")
	return errors.Join(os.Symlink(value, next), os.Rename(next, filepath.Join(n.orders, name)))
}

// SetClock moves the node's wall clock away from the true time.
func (n *Node) SetClock(offset time.Duration) error { return n.order("clock", offset.String()) }

// CrashAt makes the node kill itself when it next reaches the named fault.Point.
func (n *Node) CrashAt(point string) error { return n.order("crash-"+point, "once") }

// Poison makes the node panic whenever it runs the command with this ID.
func (n *Node) Poison(commandID string) error { return n.order("poison", commandID) }

// Spare withdraws the crashes that the node has not reached.
func (n *Node) Spare() error {
	pending, err := filepath.Glob(filepath.Join(n.orders, "crash-*"))
	for _, path := range pending {
		if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}

// CutPower kills the node and discards what it had not synced. See disk.Disk.CutPower.
func (n *Node) CutPower(luck *rand.Rand) (discarded int64, err error) {
	n.Kill()
	return n.Disk.CutPower(luck)
}

// Wipe kills the node and empties its folder.
func (n *Node) Wipe() error {
	n.Kill()
	defer n.Damaged.Store(false)
	return n.Disk.Offline(n.Node.Wipe)
}

// Armed reports whether the node has yet to reach the point at which it was told to crash.
func (n *Node) Armed(point string) bool {
	_, err := os.Lstat(filepath.Join(n.orders, "crash-"+point))
	return err == nil
}

var goCrash = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)`)

// Panicked reports whether any of the node's processes crashed in the Go runtime.
func (n *Node) Panicked() bool {
	log, _ := os.ReadFile(n.LogPath)
	return goCrash.Match(log)
}

// Diverged reports whether the node has ever found that it decided an entry otherwise than others.
func (n *Node) Diverged() bool {
	log, _ := os.ReadFile(n.LogPath)
	return bytes.Contains(log, []byte("this replica has decided an entry otherwise"))
}
