package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/jepsen/rig"
)

// This follows the runbook's section on a command that stops the cluster.
func TestSkippingACommandThatStopsTheCluster(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), settleLimit)
	defer cancel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster, err := rig.Start(ctx, rig.Config{Binary: binary(t, "faults"), Dir: t.TempDir(), Nodes: 3})
	must(err)
	defer cluster.Close()
	// keyload runs a command, whose output must match whether it succeeds or not.
	keyload := func(command, want string) []string {
		t.Helper()
		cmd := exec.CommandContext(ctx, cluster.Binary, strings.Fields(command)...)
		cmd.Dir, cmd.Env = cluster.Dir, append(cluster.Env(), "HOME="+cluster.Dir, cluster.Nodes[0].Orders())
		out, err := cmd.CombinedOutput()
		match := regexp.MustCompile(want).FindStringSubmatch(string(out))
		if match == nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
		return match
	}
	for _, n := range cluster.Nodes {
		must(n.Poison("fatal"))
	}
	keyload("documents put orders before 1", `revision +1`)
	keyload("documents put orders lost 2 --command-id fatal --timeout 2s", "UnknownWriteOutcome|Unavailable")

	// A service manager starts the nodes again, and each stops again.
	advice := regexp.MustCompile(`(?s)commit with command_id "fatal" of principal "admin" met a bug.*start every member with --skip (\d+:\d+)\n`)
	flags := map[string]string{}
	for len(flags) < len(cluster.Nodes) && watch.Sleep(ctx, 100*time.Millisecond) {
		for _, n := range cluster.Nodes {
			log, _ := os.ReadFile(n.LogPath)
			if match := advice.FindSubmatch(log); match != nil {
				flags[n.Name] = string(match[1])
			}
			must(n.Start())
		}
	}
	flag := flags["n1"]
	if want := fmt.Sprintf("map[n1:%s n2:%[1]s n3:%[1]s]", flag); fmt.Sprint(flags) != want {
		t.Fatalf("the nodes advise %v; the log of n1 ends:\n%s", flags, cluster.Nodes[0].LogTail())
	}
	for _, n := range cluster.Nodes {
		n.Kill()
	}

	fromFolder := "backup create rescue.backup --data " + cluster.Nodes[0].DataDir
	keyload(fromFolder, "add --skip "+flag+" and run this again")
	keyload(fromFolder+" --skip "+flag, `documents +1\n`)

	for _, n := range cluster.Nodes {
		n.Use(cluster.Binary, "--skip", flag)
	}
	must(cluster.Start(ctx))
	served := func() {
		t.Helper()
		keyload("documents put orders lost 2 --command-id fatal", "CommandSkipped")
		keyload("receipts get fatal", "CommandSkipped")
		keyload("documents list orders --json", `^\{[^\[]*"documents":\[\{"id":"before"[^{]*\}\]`)
		keyload("cluster verify", `consistent +true`)
	}
	served()

	// The flag is no longer needed, whether the bug is still there or not.
	for _, n := range cluster.Nodes {
		n.Kill()
		n.Use(cluster.Binary)
	}
	must(cluster.Nodes[2].Poison("none"))
	must(cluster.Start(ctx))
	served()
	keyload("documents put orders after 3", `revision +1`)
}
