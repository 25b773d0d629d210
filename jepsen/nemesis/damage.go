package nemesis

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/jepsen/network"
	"github.com/keyload/keyload/jepsen/rig"
	"github.com/keyload/keyload/jepsen/workload"
)

// harmAtWorstMoment harms a node when it and one other node alone hold the latest writes. Then
// that other node is cut off, and the victim is left to hold an election with the one that lags.
// If it votes, or wins, without what it acknowledged, those writes are lost.
func (e *episode) harmAtWorstMoment(ctx context.Context, harm func(victim *rig.Node) error) error {
	nodes := e.shuffled(ctx)
	e.putLeader(ctx, nodes, e.rng.IntN(2))
	victim, holder, laggard := nodes[0], nodes[1], nodes[2]
	connect(cut, laggard, victim, holder)
	if err := e.hold(ctx, 700*time.Millisecond, 1500*time.Millisecond); err != nil {
		return err
	}
	e.down(victim)
	connect(cut, holder, victim)
	if err := harm(victim); err != nil {
		return err
	}
	e.note("leave %s with %s, which lags", victim.Name, laggard.Name)
	victim.Links[laggard].Reset()
	laggard.Links[victim].Reset()
	connect(network.Health{}, victim, laggard)
	if err := e.restart(victim); err != nil {
		return err
	}
	return e.hold(ctx, 1500*time.Millisecond, 2*time.Second)
}

func (e *episode) wipe(ctx context.Context) error {
	return e.harmAtWorstMoment(ctx, func(victim *rig.Node) error {
		e.note("empty %s", victim.Name)
		return victim.Wipe()
	})
}

// membership retires a node, and has an empty one of its name join.
func (e *episode) membership(ctx context.Context) error {
	n := e.shuffled(ctx)[0]
	e.note("remove %s, and empty it", n.Name)
	e.excused[n] = true
	ask(ctx, e, commands.OpRemoveMember, &commands.RemoveMemberRequest{Name: n.Name})
	if err := e.hold(ctx, 0, time.Second); err != nil {
		return err
	}
	return n.Wipe()
}

func (e *episode) bitFlip(ctx context.Context) error {
	return e.damage(ctx, func(content []byte) ([]byte, string) {
		flips := []int{1, 1, 5, 50}[e.rng.IntN(4)]
		var at int
		for range flips {
			// Most of a file may be unused, and so zero.
			at = e.rng.IntN(used(content))
			for try := 0; try < 100 && content[at] == 0 && content[max(at-4, 0)] == 0; try++ {
				at = e.rng.IntN(used(content))
			}
			content[at] ^= 1 << e.rng.IntN(8)
		}
		return content, fmt.Sprintf("flip %d bits (the last in byte %d)", flips, at)
	})
}

func (e *episode) truncate(ctx context.Context) error {
	return e.damage(ctx, func(content []byte) ([]byte, string) {
		size := e.rng.IntN(used(content))
		return content[:size], fmt.Sprintf("keep %d of %d bytes", size, used(content))
	})
}

func used(content []byte) int { return max(len(bytes.TrimRight(content, "\x00")), 1) }

func (e *episode) damage(ctx context.Context, spoil func([]byte) (spoilt []byte, how string)) error {
	return e.harmAtWorstMoment(ctx, func(victim *rig.Node) error {
		victim.Damaged.Store(true)
		return victim.Disk.Offline(func() error {
			file, err := e.pickFile(victim.DataDir)
			if err != nil {
				return err
			}
			content, err := os.ReadFile(filepath.Join(victim.DataDir, file))
			if err != nil {
				return err
			}
			content, how := spoil(content)
			e.note("%s of %s on %s", how, file, victim.Name)
			return os.WriteFile(filepath.Join(victim.DataDir, file), content, 0o600)
		})
	})
}

// pickFile takes each kind of file as often as any other, except that the state and the log's
// entries, which hold the data, come three times as often. Of segments it favours the newest.
func (e *episode) pickFile(dir string) (string, error) {
	kinds := map[string][]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if kind := strings.TrimLeft(entry.Name(), "0123456789abcdef-"); err == nil && info.Size() > 0 {
			kinds[kind] = append(kinds[kind], path)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	choices := append(slices.Sorted(maps.Keys(kinds)), ".wal", ".wal", ".seg", ".seg")
	choices = slices.DeleteFunc(choices, func(kind string) bool { return kinds[kind] == nil })
	files := kinds[choices[e.rng.IntN(len(choices))]]
	if e.rng.IntN(2) == 0 {
		return files[len(files)-1], nil
	}
	return files[e.rng.IntN(len(files))], nil
}

// replaceDamaged gives a damaged node time to show a state that differs from the others', which it must never
// do unawares. Then it is emptied, stopped or not, so that damage stays on a minority.
func (e *episode) replaceDamaged(ctx context.Context, n *rig.Node) error {
	if err := e.restart(e.Rig.Others(n)...); err != nil {
		return err
	}
	for n.Running() {
		if ctx.Err() != nil {
			return fmt.Errorf("the damaged %s neither stopped nor served", n.Name)
		}
		try, cancel := context.WithTimeout(ctx, 5*time.Second)
		report, err := workload.Try(try, e.Admin, commands.OpVerifyCluster, &commands.PlainRequest{})
		cancel()
		if err == nil && !report.Consistent && !slices.ContainsFunc(report.Replicas, func(r *commands.Replica) bool { return r.Error != "" }) {
			return fmt.Errorf("divergence: the damaged %s found no fault in a state that differs: %v", n.Name, report.Replicas)
		}
		if err == nil && report.Consistent {
			break
		}
		if err := errors.Join(e.restart(e.Rig.Others(n)...), workload.Sleep(ctx, 200*time.Millisecond)); err != nil {
			return err
		}
		if slices.ContainsFunc(report.Replicas, func(r *commands.Replica) bool { return r.Name == n.Name && strings.Contains(r.Error, "damage") }) {
			break
		}
	}
	if n.Panicked() {
		return fmt.Errorf("the damaged %s panicked; see %s", n.Name, n.LogPath)
	}
	if n.Running() {
		e.note("%s still ran, and is emptied", n.Name)
	} else {
		e.note("%s stopped, and is emptied", n.Name)
	}
	e.excused[n] = true
	return n.Wipe()
}
