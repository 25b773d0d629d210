// Package nemesis inflicts faults on a cluster, heals them, and requires it to serve again.
package nemesis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/jepsen/disk"
	"github.com/keyload/keyload/jepsen/history"
	"github.com/keyload/keyload/jepsen/network"
	"github.com/keyload/keyload/jepsen/rig"
	"github.com/keyload/keyload/jepsen/workload"
)

// recoveryLimit is generous, so that a starved machine is not taken for a stuck cluster.
const recoveryLimit = 90 * time.Second

// A Nemesis runs episodes of faults, one after another.
type Nemesis struct {
	Rig     *rig.Rig
	Admin   workload.Session
	History *history.History
	Faults  []string // Names from Names.
	Seed    uint64
}

// Names lists the faults that this system can inflict.
func Names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(faults)), func(name string) bool {
		return faults[name].needsDisk && !disk.Supported
	})
}

// Run starts episodes until the given time. Each fault leads one episode before any leads another,
// and half the episodes mix in a second. Any error is an anomaly.
func (n *Nemesis) Run(ctx context.Context, until time.Time) error {
	if len(n.Faults) == 0 {
		return workload.Sleep(ctx, time.Until(until))
	}
	schedule := rand.New(rand.NewPCG(n.Seed, 0))
	var deck []string
	for time.Now().Before(until) {
		if len(deck) == 0 {
			deck = slices.Clone(n.Faults)
			schedule.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		names := []string{deck[0]}
		deck = deck[1:]
		// Only one node at a time may lose its data.
		second := n.Faults[schedule.IntN(len(n.Faults))]
		if schedule.IntN(2) == 0 && second != names[0] && (!faults[second].destroys || !faults[names[0]].destroys) {
			names = slices.Insert(names, schedule.IntN(2), second)
		}
		e := &episode{Nemesis: n, rng: rand.New(rand.NewPCG(schedule.Uint64(), 0)), excused: map[*rig.Node]bool{}}
		if err := e.run(ctx, names); err != nil {
			return fmt.Errorf("%s (%s): %w", strings.Join(names, " + "), strings.Join(e.record.Notes, "; "), err)
		}
		if err := e.hold(ctx, 200*time.Millisecond, time.Second); err != nil {
			return err
		}
	}
	return nil
}

type episode struct {
	*Nemesis
	rng    *rand.Rand
	record history.Episode
	// excused holds the nodes that were given a reason to exit. Any other exit is an anomaly.
	excused map[*rig.Node]bool
}

func (e *episode) run(ctx context.Context, names []string) error {
	e.record = history.Episode{Faults: names, Start: e.History.Now()}
	defer func() { e.History.AddEpisode(e.record) }()
	for _, name := range names {
		if err := faults[name].inflict(e, ctx); err != nil {
			return err
		}
		if err := e.hold(ctx, 300*time.Millisecond, 2*time.Second); err != nil {
			return err
		}
	}
	e.record.Healed = e.History.Now()
	ctx, cancel := context.WithTimeout(ctx, recoveryLimit)
	defer cancel()
	if err := e.heal(ctx); err != nil {
		return err
	}
	if err := e.recover(ctx); err != nil {
		return fmt.Errorf("the cluster did not serve again: %w", err)
	}
	e.record.Served = e.History.Now()
	return nil
}

func (e *episode) note(format string, args ...any) {
	e.record.Notes = append(e.record.Notes, fmt.Sprintf(format, args...))
}

func (e *episode) hold(ctx context.Context, least, most time.Duration) error {
	return workload.Sleep(ctx, least+time.Duration(e.rng.Int64N(int64(most-least))))
}

func (e *episode) heal(ctx context.Context) error {
	var errs []error
	for _, n := range e.Rig.Nodes {
		errs = append(errs, n.Spare(), n.SetClock(0))
		n.Disk.Set(disk.Health{})
		n.Signal(syscall.SIGCONT)
		for _, peer := range e.Rig.Others(n) {
			if e.rng.IntN(4) == 0 {
				n.Links[peer].Reset()
			}
			n.Links[peer].Set(network.Health{})
		}
	}
	for _, n := range e.Rig.Nodes {
		if n.Damaged.Load() {
			errs = append(errs, e.replaceDamaged(ctx, n))
		}
	}
	return errors.Join(errs...)
}

// restart starts the nodes that are down, each of which must have had a reason.
func (e *episode) restart(nodes ...*rig.Node) error {
	for _, n := range nodes {
		if n.Running() {
			continue
		}
		// A damaged node must stop, and one whose disk is full may refuse to start.
		tail := n.LogTail()
		noRoom := slices.Contains(e.record.Faults, "full-disk") && strings.HasSuffix(strings.TrimSpace(tail), syscall.ENOSPC.Error())
		if !e.excused[n] && !n.Damaged.Load() && !noRoom || n.Panicked() {
			return fmt.Errorf("%s exited by itself, or with a panic; %s ends:\n%s", n.Name, n.LogPath, tail)
		}
		delete(e.excused, n)
		if err := n.Start(); err != nil {
			return err
		}
	}
	return nil
}

// recover waits until every node is a voter and takes a write.
func (e *episode) recover(ctx context.Context) error {
	for {
		if err := e.restart(e.Rig.Nodes...); err != nil {
			return err
		}
		err := e.serves(ctx)
		if err == nil {
			return nil
		}
		if workload.Sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}

func (e *episode) serves(ctx context.Context) error {
	if err := e.Rig.WaitReady(ctx); err != nil {
		return err
	}
	for _, n := range e.Rig.Nodes {
		status, err := e.Admin.Probe(ctx, n)
		if err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
		voters := slices.DeleteFunc(slices.Clone(status.Members), func(m *commands.Member) bool { return !m.Voter })
		if len(voters) != len(e.Rig.Nodes) || len(status.Members) != len(voters) {
			return fmt.Errorf("%s sees these members: %v", n.Name, status.Members)
		}
	}
	return nil
}

// shuffled gives the nodes in random order, as often as not with the leader first.
func (e *episode) shuffled(ctx context.Context) []*rig.Node {
	nodes := slices.Clone(e.Rig.Nodes)
	e.rng.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	if e.rng.IntN(3) == 0 {
		e.putLeader(ctx, nodes, 0)
	}
	return nodes
}

// putLeader swaps the leader, if one is soon found, into the given place.
func (e *episode) putLeader(ctx context.Context, nodes []*rig.Node, place int) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if leader, err := e.Rig.Leader(ctx); err == nil {
		i := slices.IndexFunc(nodes, func(n *rig.Node) bool { return n.Node == leader })
		nodes[place], nodes[i] = nodes[i], nodes[place]
	}
}

// some gives one node half the time, and otherwise two or all.
func (e *episode) some(ctx context.Context) []*rig.Node {
	return e.shuffled(ctx)[:[]int{1, 1, 1, 2, 3, 3}[e.rng.IntN(6)]]
}

func names(nodes []*rig.Node) string {
	var all []string
	for _, n := range nodes {
		all = append(all, n.Name)
	}
	return strings.Join(all, ", ")
}

// ask sends the cluster a request, which a fault may well keep it from carrying out.
func ask[Q commands.Request, R commands.Message](ctx context.Context, e *episode, op commands.Op[Q, R], request Q) {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	if _, err := workload.Try(ctx, e.Admin, op, request); err != nil {
		e.note("%s: %.60s", op.Name, err.Error())
	} else {
		e.note("%s: done", op.Name)
	}
}
