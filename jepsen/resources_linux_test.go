package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/jepsen/rig"
)

// peakMemory is the most that the node's process has ever had resident, in MiB.
func (b *bench) peakMemory(n *rig.Node) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	must(b.t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	must(b.t, err)
	return kibibytes >> 10
}

// atOnce has each caller do something on a connection of its own.
func (b *bench) atOnce(callers int, do func(caller int, db *client.Client) error) {
	var all sync.WaitGroup
	failures := make([]error, callers)
	for i := range callers {
		db, err := client.New(client.Config{Addresses: b.GRPCAddrs(), Key: b.AdminKey})
		must(b.t, err)
		all.Go(func() { failures[i] = errors.Join(do(i, db), db.Close()) })
	}
	all.Wait()
	must(b.t, errors.Join(failures...))
}

func TestTheLargestCommandsFitASmallContainer(t *testing.T) {
	const container, callers, events = 512, 16, 8
	b := newBench(t, 3, map[string]int64{"container-bytes": container * mebibyte})
	late := b.Nodes[2]
	must(t, late.Stop(b.ctx))
	largest := &commands.Publish{Topic: "t"}
	for range events {
		largest.Events = append(largest.Events, &commands.NewEvent{Type: "T", Data: []byte(strconv.Quote(noise(1_000_000)))})
	}
	b.atOnce(callers, func(_ int, db *client.Client) error {
		_, err := client.Call(b.ctx, db, commands.OpCommit, &commands.CommitRequest{Mutations: []*commands.Mutation{{Publish: largest}}})
		return err
	})
	must(t, late.Start())
	b.atOnce(callers, func(caller int, db *client.Client) error {
		if caller == 0 {
			if out, err := b.cli("backup", "create", filepath.Join(b.Dir, "backup")).CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
		}
		page, err := client.Call(b.ctx, db, commands.OpReadStream, &commands.ReadStreamRequest{Log: &commands.Log{Topic: "t"}})
		if err == nil && len(page.Events) != events {
			err = fmt.Errorf("a page has %d events", len(page.Events))
		}
		return err
	})
	b.commit("erase", `{"erase":{"topic":"t","through":128}}`)
	b.await("the late member has caught up", func() bool { return b.member(2).Reachable && b.member(2).Lag == 0 })
	for _, n := range b.Nodes {
		if peak := b.peakMemory(n); peak > container*7/8 { // The kernel needs the rest.
			t.Errorf("%s took %d MiB", n.Name, peak)
		} else {
			t.Logf("%s took %d MiB", n.Name, peak)
		}
	}
	if limit := b.metric(b.node, "go_gc_gomemlimit_bytes"); limit > container*mebibyte*3/4 || !holds(b.node.LogPath, "max_connections=512") {
		t.Errorf("Go's limit is %.0f bytes; the log ends:\n%s", limit, b.node.LogTail())
	}
}

func TestIdleConnectionsLeaveDescriptorsForAllElse(t *testing.T) {
	b := newBench(t, 1, map[string]int64{"segment-bytes": 64 << 10, "checkpoint-bytes": mebibyte, "log-bytes": 4 * mebibyte})
	limited := filepath.Join(b.Dir, "limited")
	must(t, os.WriteFile(limited, fmt.Appendf(nil, "#!/bin/sh\nulimit -n 1024; ulimit -v 4000000; exec %q \"$@\"\n", b.Binary), 0o700))
	b.node.Kill()
	b.node.Use(limited)
	must(t, b.Start(b.ctx))
	for address, connections := range map[string]int{b.node.HTTP: 1100, b.node.GRPC: 400, b.node.Raft: 200} {
		for range connections {
			conn, err := net.DialTimeout("tcp", address, time.Minute)
			must(t, err)
			defer conn.Close()
			if address == b.node.HTTP {
				_, err = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: node\r\n\r\n")
				must(t, err)
			}
		}
	}
	for round := range 16 { // The log and the store need new files for this.
		b.commit(fmt.Sprint(round), publish("t", 1_000_000))
	}
	b.compact(0)
	fresh := &http.Transport{DisableKeepAlives: true}
	b.await("a new connection is served", func() bool {
		_, err := localcluster.Fetch(b.ctx, fresh, "http://"+b.node.HTTP+"/readyz", "", nil)
		return err == nil
	})
	if open := b.metric(b.node, "process_open_fds"); open > 1000 || holds(b.node.LogPath, "too many open files") {
		t.Errorf("%.0f descriptors are open; the log ends:\n%s", open, b.node.LogTail())
	}
}

func TestExpiredReceiptsLeaveAnIdleNode(t *testing.T) {
	b := newBench(t, 1, smallNode)
	backupBytes := func() int {
		backup, err := b.cli("backup", "create", "-").Output()
		must(t, err)
		return len(backup)
	}
	b.commit("first", putDocument(1, "data"))
	before, deadline := backupBytes(), time.Now().Add(3*time.Second)
	for range 20 {
		// On a busy machine, the last ones may be too late.
		if _, err := commit(b.ctx, b.db, commands.NewExpiringID(deadline), putDocument(1, "data")); !errors.Is(err, commands.CommandExpired) {
			must(t, err)
		}
	}
	if kept := backupBytes(); kept < before+100 && time.Now().Before(deadline) {
		t.Fatalf("a backup has %d bytes with the receipts, and %d without", kept, before)
	}
	for {
		began := time.Now()
		if size := backupBytes(); size < before+100 {
			return
		} else if began.Sub(deadline) > 15*time.Second {
			t.Fatalf("a backup still has %d bytes, where it had %d", size, before)
		}
		time.Sleep(time.Second)
	}
}
