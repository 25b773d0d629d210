//go:build history

package upgrade

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyload/keyload/jepsen/rig"
)

func TestARollingUpgradeUnderLoad(t *testing.T) {
	t.Parallel()
	released, current := binaries(t)
	c := start(t, released, 3)
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	load := c.startLoad()
	// step has a node lead while the whole load goes round, and then compares the replicas.
	step := func(name string, leader *rig.Node, version string) {
		t.Helper()
		t.Log(name)
		c.lead(leader)
		load.awaitRound()
		c.verify()
		same(t, "the cluster's version", c.status(n1).get("cluster_version"), version)
	}
	// catchUpBySnapshot restarts a node after the others have cut their logs.
	catchUpBySnapshot := func(n *rig.Node, binary string, leader *rig.Node) {
		t.Helper()
		eventually(t, leader.Name+" has sent "+n.Name+" a snapshot", func() bool {
			c.stop(n)
			c.lead(leader)
			c.ask(leader, "cluster/compact", "{}")
			c.restart(n, binary)
			return c.metric(n, "snapshots_installed_total") != "0" && c.metric(n, "leader_changes_total") == "1" && c.status(n).get("leader") == leader.Name
		})
	}
	load.awaitRound()

	catchUpBySnapshot(n1, current, n2)
	step("one new node follows an old leader", n2, "1")
	catchUpBySnapshot(n3, released, n1)
	step("two old nodes follow a new leader", n1, "1")

	c.stop(n1)
	check(t, n1.Wipe())
	c.restart(n1, released)
	step("the new node has gone back, empty", n1, "")
	c.restart(n1, current)
	c.restart(n2, current)
	step("two new nodes follow an old leader", n3, "1")
	step("one old node follows a new leader", n2, "1")
	same(t, "what the members support", c.status(n2).get("members.#.max_cluster_version"), "[2,2,1]")
	same(t, "the metric of the old member", c.metric(n2, `member_max_cluster_version{member="n3"}`), "1")
	c.mustRun(released, "backup", "create", "before.backup", "--addr", n1.GRPC)

	c.killAtTheRaise(n3, current)
	step("the version was raised, through a kill of two nodes", n3, "2")
	same(t, "the metric of the version", c.metric(n1, "cluster_version"), "2")
	c.refuseTheReleased(n3, n1, released, current)
	c.restart(n3, current)
	step("the last node was replaced", n1, "2")

	load.stop()
	load.checkVariety()
	load.checkCommits(c)
}

// killAtTheRaise upgrades the last node. The others die as they apply the raise, and are started again.
func (c *cluster) killAtTheRaise(last *rig.Node, current string) {
	const point = "during-raise"
	for _, n := range c.Others(last) {
		check(c.t, n.CrashAt(point))
	}
	c.stop(last)
	last.Use(current)
	eventually(c.t, "all are ready after the kills", func() bool {
		done := true
		for _, n := range c.Nodes {
			check(c.t, n.Start())
			done = done && !n.Armed(point)
		}
		return done && c.WaitReady(c.t.Context()) == nil
	})
}

// refuseTheReleased tries the released binary on a raised backup, on a raised folder, and as an empty node.
func (c *cluster) refuseTheReleased(n, leader *rig.Node, released, current string) {
	c.mustRun(current, "backup", "create", "after.backup", "--addr", leader.GRPC)
	c.stop(n)
	for command, want := range map[string]string{
		"backup restore after.backup --data restored":     "it has version 2 and this keyload reads version 1",
		"backup create folder.backup --data " + n.DataDir: "has format 2, and this keyload knows only format 1",
	} {
		if out, err := c.run(released, strings.Fields(command)...); err == nil || !strings.Contains(out, want) {
			c.t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
	n.Use(released)
	check(c.t, n.Start())
	c.awaitLog(n, "has format 2, and this keyload knows only format 1; run the version that wrote it, or a newer one")

	check(c.t, n.Wipe())
	c.lead(leader)
	check(c.t, n.Start())
	refusal := "the cluster is at version 2, and the keyload of " + n.Name + " supports only version 1; upgrade " + n.Name
	c.awaitLog(n, refusal)
	c.lead(leader)
	c.awaitLog(leader, refusal)
}

func TestFoldersOfKilledNodesAndTheirBackupsOpenWhole(t *testing.T) {
	t.Parallel()
	released, current := binaries(t)
	c := start(t, released, 3)
	load := c.startLoad()
	load.awaitRound()
	c.mustRun(released, "backup", "create", "online.backup")
	load.awaitRound()
	leader, err := c.Leader(t.Context())
	check(t, err)
	for _, n := range c.Nodes {
		n.Kill()
	}
	load.stop()

	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(c.Dir, name))
		check(t, err)
		return content
	}
	for _, n := range c.Nodes {
		c.mustRun(released, "backup", "create", n.Name+".backup", "--data", n.DataDir)
		c.mustRun(current, "backup", "create", n.Name+".again", "--data", n.DataDir)
		same(t, "both binaries make one backup of "+n.Name, bytes.Equal(read(n.Name+".backup"), read(n.Name+".again")), true)
		n.Use(current)
	}
	same(t, "what the binaries find in a backup", c.mustRun(current, "backup", "verify", "online.backup", "--json"), c.mustRun(released, "backup", "verify", "online.backup", "--json"))

	check(t, c.Start(t.Context()))
	load.checkCommits(c)
	c.verify()
	eventually(t, "the version is raised", func() bool { return c.status(c.Nodes[0]).get("cluster_version") == "2" })

	dir := t.TempDir()
	c.mustRun(current, "backup", "restore", leader.Name+".backup", "--data", filepath.Join(dir, "n1"))
	check(t, os.CopyFS(filepath.Join(dir, "secrets"), os.DirFS(filepath.Join(dir, "n1", "secrets"))))
	restored := startIn(t, dir, current, 1)
	same(t, "the restored cluster's version", restored.status(restored.Nodes[0]).get("cluster_version"), "2")
	restored.ask(restored.Nodes[0], "cluster/resume", "{}")
	load.checkCommits(restored)
}
