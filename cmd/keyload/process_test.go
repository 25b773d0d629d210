package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
)

type processes struct {
	*localcluster.Cluster
	t      *testing.T
	ctx    context.Context
	client *client.Client
}

func startProcesses(t *testing.T) processes {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	cluster, err := localcluster.Start(ctx, localcluster.Config{Binary: "keyload", Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	c, err := client.New(client.Config{Addresses: cluster.GRPCAddrs(), Key: cluster.AdminKey})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return processes{cluster, t, ctx, c}
}

func (p processes) start(args ...string) (*exec.Cmd, *bytes.Buffer) {
	var output bytes.Buffer
	cmd := exec.CommandContext(p.ctx, "keyload", args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), p.Env()...), &output, &output
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	return cmd, &output
}

func (p processes) leader() *localcluster.Node {
	leader, err := p.Leader(p.ctx)
	if err != nil {
		p.t.Fatal(err)
	}
	return leader
}

// awaitEvents returns the partition's sequence, once that is above after.
func (p processes) awaitEvents(after uint64) uint64 {
	for {
		page, err := client.Call(p.ctx, p.client, commands.OpReadEvents, &commands.ReadEventsRequest{Start: "now"})
		if err != nil {
			p.t.Fatal(err)
		} else if page.Next > after {
			return page.Next
		}
		time.Sleep(time.Millisecond)
	}
}

func TestAnImportSurvivesItsOwnDeathAndTheLeaders(t *testing.T) {
	t.Parallel()
	const total = 60_000
	p, file := startProcesses(t), filepath.Join(t.TempDir(), "events.jsonl")
	if err := os.WriteFile(file, numberedEvents(total, 100), 0o600); err != nil {
		t.Fatal(err)
	}
	first, _ := p.start("import", file)
	p.awaitEvents(0)
	_ = first.Process.Kill()
	_ = first.Wait()

	leader, reached := p.leader(), p.awaitEvents(0)
	second, output := p.start("import", file)
	if reached+2*commands.MaxEvents < total {
		reached = p.awaitEvents(reached + commands.MaxEvents)
	}
	leader.Kill()
	t.Logf("the leader died at about event %d of %d", reached, total)
	if err := second.Wait(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	n := 0
	pages := client.Pages(p.ctx, p.client, commands.OpReadEvents, &commands.ReadEventsRequest{Limit: 1000})
	for event, err := range client.Items(pages, (*commands.EventPage).GetEvents) {
		if n++; err != nil || string(event.Data) != fmt.Sprint(n) {
			t.Fatalf("event %d is %v, %v", n, event, err)
		}
	}
	if n != total {
		t.Errorf("the partition has %d events, want %d", n, total)
	}
}

func TestAnUnansweredWriteExitsWith3(t *testing.T) {
	t.Parallel()
	p := startProcesses(t)
	if _, err := client.Call(p.ctx, p.client, commands.OpOpenEventFeed, &commands.OpenFeedRequest{
		Feed: "f", Sources: []*commands.Source{{Topic: "t"}}, Partitions: []string{"default"},
	}); err != nil {
		t.Fatal(err)
	}
	// An offer that waits has been sent and has no outcome, unless Ctrl-C comes too early.
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		write, output := p.start("event-feeds", "offer", "f", "--wait", "1m", "--command-id", "mine")
		time.Sleep(pause)
		_ = write.Process.Signal(os.Interrupt)
		if _ = write.Wait(); write.ProcessState.ExitCode() == 3 && strings.Contains(output.String(), `command ID "mine"`) {
			return
		} else if pause > 10*time.Second {
			t.Fatalf("%v: %s", write.ProcessState, output)
		}
	}
}

func TestSIGTERMStopsALeaderCleanly(t *testing.T) {
	t.Parallel()
	p := startProcesses(t)
	old := p.leader()
	if err := old.Stop(p.ctx); err != nil || p.leader() == old {
		t.Errorf("%s after SIGTERM: %v", old.Name, err)
	}
}
