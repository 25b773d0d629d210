package raftnode

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/folder"
)

func TestALaggingNodeAndANewOneCatchUpBySnapshot(t *testing.T) {
	t.Parallel()
	c := launch(t, 3, smallLog)
	leader, second, lagging := c.roles()
	lagging.stop()
	leader.fill("k", 200)
	eventually(t, "the logs are cut", func() bool { return min(leader.log.First(), second.log.First()) > 20 })
	eventually(t, "the log is back within its bound", func() bool { return leader.Stats().LogBytes <= 64<<10 })
	c.start(lagging, c.add("n4"))
	for _, m := range []*member{lagging, c.nodes[3]} {
		same(t, m.Stats().SnapshotsInstalled > 0 && m.machine.replaced.Load() > 0, true)
		m.write("after=" + m.config.Name)
		m.kill()
		c.start(m)
		same(t, m.read("k199")[:6], "199:xx")
	}
	same(t, leader.verify().Consistent, true)
}

func TestANodeCatchesUpFromWhereTheLeaderRestarted(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	leader, next, lagging := c.roles()
	leader.write("a=1")
	next.read("a")
	lagging.read("a")
	lagging.stop()
	restartedAt := next.Stats().AppliedIndex
	next.stop()
	c.start(next)
	next.lead()
	next.write("b=2")
	check(t, next.disk.cutLog(restartedAt+1))
	check(t, lagging.open())
	same(t, watch.Poll(t.Context(), patience/2, lagging.Ready), true)
	same(t, lagging.read("b"), "1:2")
}

func TestTheLogIsHeldDuringAnInstall(t *testing.T) {
	t.Parallel()
	c := launch(t, 1, smallLog)
	leader, slow := c.nodes[0], c.add("n2")
	leader.fill("k", 40)
	leader.disk.trimLog()
	slow.port.setDeaf(true)
	check(t, slow.open())
	slow.replica.Staging.Lock()
	release := sync.OnceFunc(slow.replica.Staging.Unlock)
	defer release()
	slow.port.setDeaf(false)
	eventually(t, "a snapshot is on its way", func() bool { return leader.cluster.Transport.Progress(slow.cluster.ID).Needs > 0 })
	leader.fill("l", 40)
	leader.disk.trimLog()
	release()
	eventually(t, "it is ready", slow.Ready)
	same(t, slow.Stats().SnapshotsInstalled, 1)
}

func TestTheLogIsNotCutPastTheCheckpoint(t *testing.T) {
	t.Parallel()
	c := launch(t, 1, smallLog, func(c *Config) { c.Store.IdleCheckpoint = time.Hour })
	m := c.nodes[0]
	m.fill("k", 40)
	m.disk.trimLog()
	same(t, m.log.First() > 1, true)
	m.kill()
	c.start(m)
	same(t, m.read("k0")[:4]+m.read("k39")[:4], "0:xx39:x")
}

func TestVerifyFindsAReplicaThatDiffersOrIsDown(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	first, odd := c.nodes[0], c.nodes[2]
	writing := make(chan struct{})
	go func() {
		defer close(writing)
		for i := range 200 {
			_, _ = first.Propose(t.Context(), Command{Data: fmt.Appendf(nil, "k%d=v", i)})
		}
	}()
	v := first.verify()
	same(t, v.Consistent && len(v.Replicas[1].Digest) == 64 && v.Index > 0, true)
	<-writing

	odd.stop()
	v = first.verify("n3")
	same(t, !v.Consistent && v.Replicas[2].Error != "" && v.Replicas[0].Digest == v.Replicas[1].Digest, true)

	s, err := store.Open(filepath.Join(odd.config.Dir, folder.StateDir), store.Options{})
	check(t, err)
	tx, err := s.Begin()
	check(t, err)
	tx.Put([]byte("stray"), nil)
	tx.Keep()
	tx.Publish(s.Applied())
	check(t, s.Close())
	c.start(odd)
	v = first.verify()
	same(t, !v.Consistent && v.Replicas[2].Error == "" && v.Replicas[2].Digest != v.Replicas[0].Digest, true)
}

// files returns the content of each file under dir.
func files(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := os.ReadFile(path) // A running node may just have deleted it.
			found[path] = string(content)
		}
		return err
	}))
	return found
}

func (m *member) holds(t *testing.T, text string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(files(t, m.config.Dir))), func(content string) bool { return strings.Contains(content, text) })
}

func TestCompactLeavesNoErasedByteAndNamesWhoMissedIt(t *testing.T) {
	t.Parallel()
	c := launch(t, 3)
	first, second, down := c.nodes[0], c.nodes[1], c.nodes[2]
	first.write("secret=q7Zk2pXw9LmB4vRt")
	for _, m := range c.nodes {
		m.read("secret")
		check(t, m.Store().Checkpoint())
	}
	down.stop()
	first.write("-secret")
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = second.Propose(ctx, Command{Data: fmt.Appendf(nil, "k%d=v", i)})
		}
	})
	defer writing.Wait()
	defer stop()
	compact := func(want ...string) {
		eventually(t, "the members that are up have compacted", func() bool {
			missed, err := first.Compact(t.Context())
			return err == nil && slices.EqualFunc(missed, want, func(m Missed, name string) bool { return m.Name == name && m.Cause != "" })
		})
	}
	compact("n3")
	same(t, [3]bool{first.holds(t, "q7Zk2"), second.holds(t, "q7Zk2"), down.holds(t, "q7Zk2")}, [3]bool{false, false, true})
	c.start(down)
	compact()
	same(t, down.holds(t, "q7Zk2"), false)
	same(t, first.verify().Consistent, true)
}
