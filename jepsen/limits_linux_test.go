package main

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/jepsen/disk"
	"github.com/keyload/keyload/jepsen/rig"
)

const mebibyte = 1 << 20

// smallNode has about a sixteenth of each size, and of each delay.
var smallNode = map[string]int64{
	"checkpoint-bytes": 2 * mebibyte, "segment-bytes": 2 * mebibyte, "log-bytes": 16 * mebibyte, "min-free-bytes": 16 * mebibyte,
	"sweep-after": int64(10 * time.Second),
}

// noise does not compress.
func noise(size int) string {
	raw := make([]byte, size*3/4)
	rand.Read(raw)
	return base64.StdEncoding.EncodeToString(raw)
}

func repeat(count int, mutation func(i int) string) string {
	all := make([]string, count)
	for i := range all {
		all[i] = mutation(i)
	}
	return strings.Join(all, ",")
}

func publish(topic string, size int) string {
	return fmt.Sprintf(`{"publish":{"topic":%q,"events":[{"type":"T","data":%q}]}}`, topic, noise(size))
}

func putDocument(id int, data string) string {
	return fmt.Sprintf(`{"put_document":{"collection":"c","id":"%06d","data":%q}}`, id, data)
}

func get(n *rig.Node, b *bench, path string) ([]byte, error) {
	return localcluster.Fetch(b.ctx, http.DefaultTransport, "http://"+n.HTTP+path, b.AdminKey, nil)
}

func (b *bench) metric(n *rig.Node, name string) float64 {
	b.t.Helper()
	metrics, err := get(n, b, "/metrics")
	must(b.t, err)
	value, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^(?:keyload_)?` + name + ` (.*)|\z`).FindStringSubmatch(string(metrics))[1], 64)
	must(b.t, err)
	return value
}

func (b *bench) member(i int) *commands.Member {
	b.t.Helper()
	status, err := client.Call(b.ctx, b.db, commands.OpGetClusterStatus, &commands.PlainRequest{})
	must(b.t, err)
	return status.Members[i]
}

func (b *bench) compact(wantMissed int) {
	b.t.Helper()
	b.await("the members that are up have compacted", func() bool {
		reply, err := client.Call(b.ctx, b.db, commands.OpCompactCluster, &commands.PlainRequest{})
		return err == nil && len(reply.Missed) == wantMissed && len(reply.Causes) == wantMissed
	})
}

func (b *bench) awaitCheckpoint() {
	b.t.Helper()
	b.await("all is in a checkpoint", func() bool {
		// Each look at the metrics allocates.
		return b.metric(b.node, "store_unsaved_bytes") == 0 || !watch.Sleep(b.ctx, 300*time.Millisecond)
	})
}

// tryCommit does not try again, as the client would while the disk is low.
func (b *bench) tryCommit(mutations string) error {
	_, err := localcluster.Fetch(b.ctx, http.DefaultTransport, "http://"+b.node.HTTP+"/v1/commit", b.AdminKey, fmt.Appendf(nil, `{"command_id":%q,"mutations":[%s]}`, rand.Text(), mutations))
	return err
}

func TestScatteredRemovalsCostLittle(t *testing.T) {
	const items = 2000
	b := newBench(t, 1, map[string]int64{"sweep-after": int64(10 * time.Second)})
	for round := range items / 50 {
		b.commit(fmt.Sprint(round), repeat(50, func(int) string {
			return publish("other", 32<<10) + "," + appendText("rare", "small") + `,{"enqueue":{"queue":"jobs","data":1}}`
		}))
	}
	for name, remove := range map[string]func(){
		"erasing": func() { b.commit("erase", eraseStream("rare")) },
		"acking": func() {
			for round := range items / 1000 {
				got, err := client.Call(b.ctx, b.db, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "jobs", Claiming: &commands.Claiming{Max: 1000}})
				must(t, err)
				b.commit(fmt.Sprint("ack", round), repeat(1000, func(i int) string { return fmt.Sprintf(`{"ack":{"token":%q}}`, got.Deliveries[i].Token) }))
			}
		},
	} {
		b.awaitCheckpoint()
		allocated, stored := b.metric(b.node, "go_memstats_alloc_bytes_total"), b.metric(b.node, "store_bytes")
		remove()
		b.awaitCheckpoint()
		allocated, stored = b.metric(b.node, "go_memstats_alloc_bytes_total")-allocated, b.metric(b.node, "store_bytes")-stored
		// Rewriting the 32 KiB around each item would take 62 MiB.
		if t.Logf("%s allocated %.0f bytes, and stored %.0f more", name, allocated, stored); allocated > 40*mebibyte || stored > 2*mebibyte {
			t.Fail()
		}
	}
}

// fill publishes to eight topics in turn until the disk is low, and returns how many events each has.
func (b *bench) fill() (events int) {
	b.node.Disk.Set(disk.Health{Capacity: 80 * mebibyte})
	for ; events < 1000; events += 4 {
		if err := b.tryCommit(repeat(32, func(i int) string { return publish(fmt.Sprint("t", i%8), 16_000) })); err != nil {
			if events < 200 || !strings.Contains(err.Error(), "disk") {
				b.t.Fatalf("after %d events: %v", events, err)
			}
			return events
		}
	}
	b.t.Fatal("the disk is never low")
	return 0
}

func (b *bench) purgeAndGoOn(events int) {
	for topic := range 5 {
		b.commit(fmt.Sprint("purge", topic), fmt.Sprintf(`{"purge":{"topic":"t%d","through":%d}}`, topic, events))
	}
	b.await("writes are taken again", func() bool {
		return b.metric(b.node, "store_bytes") < float64(events*4*16_000) && b.tryCommit(putDocument(1, "again")) == nil
	})
	page, err := client.Call(b.ctx, b.db, commands.OpReadStream, &commands.ReadStreamRequest{Log: &commands.Log{Topic: "t7"}, Limit: 1000})
	if must(b.t, err); len(page.Events) != min(events, 1000) && page.More.GetCursor() == "" {
		b.t.Fatalf("%d of %d events are left", len(page.Events), events)
	}
}

func TestPurgingLiftsALowDisk(t *testing.T) {
	b := newBench(t, 1, smallNode)
	events := b.fill()
	b.commit("erase", `{"erase":{"topic":"t0","through":1}}`)
	b.compact(0) // There is no room for a second copy.
	b.purgeAndGoOn(events)
}

func TestANodeStartsOnAFullDiskAndPurgingLiftsThat(t *testing.T) {
	b := newBench(t, 1, smallNode)
	events := b.fill()
	b.awaitCheckpoint()
	for _, restart := range []bool{true, false} {
		if restart {
			b.node.Kill()
		}
		b.node.Disk.Set(disk.Health{Capacity: b.node.Disk.Used()})
		must(t, b.Start(b.ctx))
		if restart {
			b.node.Disk.Set(disk.Health{Capacity: 200 * mebibyte})
			b.await("the reserve is back", func() bool { return b.reserve() == 8*mebibyte })
		}
	}
	b.purgeAndGoOn(events)
}

func (b *bench) reserve() int64 {
	info, err := os.Stat(filepath.Join(b.node.DataDir, "reserve"))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Each deletion is small, but has the checkpoint write a leaf.
func TestCheckpointsShrinkToFitALowDisk(t *testing.T) {
	b, data := newBench(t, 1, map[string]int64{"checkpoint-bytes": 4 * mebibyte, "segment-bytes": mebibyte, "log-bytes": 8 * mebibyte, "min-free-bytes": 8 * mebibyte}), noise(400)
	for round := range 64 {
		b.commit(fmt.Sprint(round), repeat(1000, func(i int) string { return putDocument(1000*round+i, data) }))
	}
	b.compact(0)
	b.node.Disk.Set(disk.Health{Capacity: b.node.Disk.Used() + 7*mebibyte})
	b.await("the disk is low", func() bool { return b.metric(b.node, "disk_low") == 1 })
	for round := range 64 {
		b.commit(fmt.Sprint("delete", round), repeat(250, func(i int) string {
			return fmt.Sprintf(`{"delete_document":{"collection":"c","id":"%06d"}}`, 1000*round+4*i)
		}))
	}
	b.compact(0)
}

func TestAFailingCheckpointShows(t *testing.T) {
	b := newBench(t, 1, smallNode)
	b.await("a checkpoint fails", func() bool {
		if b.metric(b.node, "store_unsaved_bytes") == 0 {
			b.node.Disk.Set(disk.Health{})
			must(t, b.tryCommit(putDocument(1, "unsaved")))
		}
		b.node.Disk.Set(disk.Health{Full: true})
		return b.metric(b.node, "checkpoints_failing") == 1
	})
	b.await("the node is not ready, and logs why", func() bool {
		_, err := get(b.node, b, "/readyz")
		return err != nil && strings.Contains(err.Error(), "503") && holds(b.node.LogPath, "checkpoints fail")
	})
	b.node.Disk.Set(disk.Health{})
	must(t, b.node.WaitReady(b.ctx))
}

func TestNoRoomAtASyncLosesNothing(t *testing.T) {
	b := newBench(t, 1, smallNode)
	b.commit("before", appendText("kept", "lasting"))
	b.node.Disk.Set(disk.Health{FullAtSync: true})
	during := make(chan error)
	go func() {
		_, err := commit(b.ctx, b.db, "during", appendText("kept", "lasting"))
		during <- err
	}()
	b.await("the node notices", func() bool {
		return b.metric(b.node, "disk_low") == 1 && (b.metric(b.node, "checkpoints_failing") == 1 || b.metric(b.node, "store_unsaved_bytes") == 0)
	})
	b.node.Disk.Set(disk.Health{})
	must(t, <-during)
	_, err := b.node.CutPower(nil)
	must(t, errors.Join(err, b.Start(b.ctx)))
	b.expectEvents("kept", 2, `"lasting"`)
}

func (b *bench) cli(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, b.Binary, args...)
	cmd.Env = append(b.Env(), "HOME="+b.Dir)
	return cmd
}

func TestASlowBackupKeepsOneCopyAtMost(t *testing.T) {
	b := newBench(t, 1, smallNode)
	const documents, size = 150, 100_000
	data := noise(size)
	update := func(round int) {
		for part := range documents / 10 {
			b.commit(fmt.Sprint(round, " ", part), repeat(10, func(i int) string { return putDocument(10*part+i, data[round+i:]) }))
		}
	}
	update(0)
	backup := b.cli("backup", "create", "-")
	pipe, err := backup.StdoutPipe()
	must(t, errors.Join(err, backup.Start()))
	var saved bytes.Buffer
	for round := range 6 {
		_, err := io.CopyN(&saved, pipe, 100_000)
		must(t, err)
		update(round + 1)
	}
	b.await("the store has two copies at most", func() bool { return b.metric(b.node, "store_bytes") < 2.5*documents*size })
	_, err = io.Copy(&saved, pipe)
	must(t, errors.Join(err, backup.Wait()))
	verify := b.cli("backup", "verify", "-")
	verify.Stdin = &saved
	must(t, verify.Run())
}

func TestAKilledBackupLeavesNothing(t *testing.T) {
	b, dir := newBench(t, 1, nil), t.TempDir()
	b.commit("first", putDocument(1, "data"))
	b.node.Disk.Set(disk.Health{Hung: true}) // A backup waits for a checkpoint.
	backup := b.cli("backup", "create", filepath.Join(dir, "backup"))
	must(t, backup.Start())
	b.await("the backup has its file", func() bool {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", backup.Process.Pid))
		for _, descriptor := range open {
			if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, dir) {
				return true
			}
		}
		return false
	})
	must(t, backup.Process.Kill())
	_ = backup.Wait()
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("%v is left: %v", left, err)
	}
}

func TestAFollowerWithoutRoomSaysSoAndIsSentNoSnapshot(t *testing.T) {
	b := newBench(t, 3, smallNode)
	follower := b.Nodes[2]
	must(t, follower.Stop(b.ctx))
	for round := range 10 {
		b.commit(fmt.Sprint(round), publish("t", 1_000_000))
	}
	b.compact(1)
	follower.Disk.Set(disk.Health{Capacity: follower.Disk.Used() + 8*mebibyte})
	must(t, follower.Start())
	b.await("the status says so", func() bool { return strings.Contains(b.member(2).SnapshotRefused, "it needs 14 MiB free") })
	attempts := func() int {
		return int(b.metric(b.Nodes[0], "snapshots_sent_total") + b.metric(b.Nodes[1], "snapshots_sent_total"))
	}
	before := attempts()
	if time.Sleep(2 * time.Second); before == 0 || attempts() > before+1 || b.metric(follower, "snapshot_refused") != 1 || holds(follower.LogPath, "receiving a snapshot") {
		t.Fatalf("%d more snapshots were sent; the follower's log ends:\n%s", attempts()-before, follower.LogTail())
	}
	follower.Disk.Set(disk.Health{Capacity: follower.Disk.Used() + 20*mebibyte})
	b.await("it catches up", func() bool {
		return b.metric(follower, "snapshots_installed_total") == 1 && b.member(2).SnapshotRefused == ""
	})
}

func TestAnEraseLeavesTheDisksByItselfAndShowsUntilThen(t *testing.T) {
	b := newBench(t, 3, map[string]int64{"log-bytes": 8 * mebibyte, "sweep-after": int64(3 * time.Second)})
	away, before := b.Nodes[2], time.Now()
	b.commit("write", appendText("kept", "lasting")+","+appendText("gone", crashMark)+
		`,{"publish":{"topic":"shared","events":[{"type":"T","data":{"by":"`+crashMark+`","seat":1},"tags":["course","`+crashMark+`"]}]}}`)
	b.await("all have it", func() bool { return holds(away.DataDir, crashMark) })
	away.Kill()
	b.commit("erase", eraseStream("gone")+`,{"erase":{"topic":"shared","pointers":["/data/by","/tags/`+crashMark+`"]}}`)
	b.await("the status shows the erase", func() bool {
		return b.member(0).OldestUnfinishedErase.AsTime().After(before) && b.metric(b.node, "unfinished_erase_seconds") > 0
	})
	for i, n := range b.Nodes {
		must(t, n.Start())
		b.await(n.Name+" has finished it", func() bool {
			m := b.member(i)
			return m.Reachable && m.Lag == 0 && m.OldestUnfinishedErase == nil && (n == b.node || !holds(n.DataDir, crashMark))
		})
		if holds(n.DataDir, crashMark) {
			t.Fatalf("%s still has the bytes", n.Name)
		}
	}
	b.expectEvents("kept", 1, `"lasting"`)
}

func TestReplacedBytesLeaveAnIdleNodeThatRestarted(t *testing.T) {
	b := newBench(t, 1, map[string]int64{"log-bytes": 8 * mebibyte, "sweep-after": int64(2 * time.Second)})
	b.commit("write", putDocument(1, crashMark))
	b.commit("replace", putDocument(1, "replaced"))
	b.node.Kill()
	must(t, b.Start(b.ctx))
	b.await("they have left", func() bool { return !holds(b.node.DataDir, crashMark) })
}

func TestANodeNeedsLittleAddressSpace(t *testing.T) {
	b := newBench(t, 1, nil)
	limited := filepath.Join(b.Dir, "limited")
	must(t, os.WriteFile(limited, fmt.Appendf(nil, "ulimit -v 4000000; exec %q \"$@\"\n", b.Binary), 0o600))
	backup := filepath.Join(b.Dir, "backup")
	b.commit("write", appendText("kept", "lasting"))
	must(t, b.node.Stop(b.ctx))
	for _, args := range [][]string{{"backup", "create", backup, "--data", b.node.DataDir}, {"backup", "restore", backup, "--data", backup + ".data"}} {
		if out, err := exec.CommandContext(b.ctx, "sh", append([]string{limited}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
}
