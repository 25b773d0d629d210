package main

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/jepsen/disk"
	"github.com/keyload/keyload/jepsen/nemesis"
	"github.com/keyload/keyload/jepsen/rig"
)

// bench is a cluster with a client, for one test.
type bench struct {
	*rig.Rig
	t    *testing.T
	ctx  context.Context
	node *rig.Node // The first.
	db   *client.Client
}

func newBench(t *testing.T, nodes int, tuning map[string]int64) *bench {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cluster, err := rig.Start(ctx, rig.Config{Binary: binary(t, "faults"), Dir: t.TempDir(), Nodes: nodes, Tuning: tuning})
	must(t, err)
	t.Cleanup(cluster.Close)
	db, err := client.New(client.Config{Addresses: cluster.GRPCAddrs(), Key: cluster.AdminKey})
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return &bench{cluster, t, ctx, cluster.Nodes[0], db}
}

func (b *bench) commit(id, mutations string) {
	b.t.Helper()
	if outcome, err := commit(b.ctx, b.db, id, mutations); err != nil || !strings.HasPrefix(outcome, "accepted") {
		b.t.Fatalf("%s got %.200q, %v; the log ends:\n%s", id, outcome, err, b.node.LogTail())
	}
}

func (b *bench) await(what string, met func() bool) {
	b.t.Helper()
	if !watch.Poll(b.ctx, time.Minute, func() bool { return met() || !watch.Sleep(b.ctx, 20*time.Millisecond) }) || b.ctx.Err() != nil {
		b.t.Fatalf("gave up waiting until %s; the log ends:\n%s", what, b.node.LogTail())
	}
}

// holds reports whether any file in a folder has some text.
func holds(dir, text string) (found bool) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // It may be a folder, or just have been removed.
		found = found || bytes.Contains(content, []byte(text))
		return nil
	})
	return found
}

func appendText(stream, text string) string {
	return fmt.Sprintf(`{"append":{"set":"people","stream":%q,"events":[{"type":"T","data":%q}]}}`, stream, text)
}

func eraseStream(stream string) string {
	return fmt.Sprintf(`{"erase":{"set":"people","stream":%q}}`, stream)
}

func (b *bench) expectEvents(stream string, count int, data string) {
	b.t.Helper()
	page, err := client.Call(b.ctx, b.db, commands.OpReadStream, &commands.ReadStreamRequest{Log: &commands.Log{Set: "people", Stream: stream}})
	must(b.t, err)
	if len(page.Events) != count {
		b.t.Fatalf("%s has %d events", stream, len(page.Events))
	}
	for _, e := range page.Events {
		if string(e.Data) != data {
			b.t.Fatalf("%s has an event with %.40q", stream, e.Data)
		}
	}
}

// A little that is erased gets scrubbed, and for much the rest of its segment is moved.
func TestPowerLossAtEachPhaseOfCleaning(t *testing.T) {
	b := newBench(t, 1, map[string]int64{"segment-bytes": 64 << 10, "sweep-after": int64(300 * time.Millisecond)})
	state, lasting, rounds := filepath.Join(b.node.DataDir, "state"), strings.Repeat("lasting ", 1000), 0
	for _, point := range nemesis.CleaningPoints {
		for _, luck := range []*rand.Rand{nil, rand.New(rand.NewPCG(1, 2))} {
			rounds++
			secret := fmt.Sprintf("secret %d.", rounds)
			b.commit("write "+secret, appendText("kept", lasting)+","+appendText(secret, strings.Repeat("data of "+secret, 1+(rounds/2+1)%2*1000)))
			b.await("a checkpoint", func() bool { return holds(state, "data of "+secret) })
			must(t, b.node.CrashAt(point))
			go func() { _, _ = commit(b.ctx, b.db, "erase "+secret, eraseStream(secret)) }()
			b.await("the node dies at "+point, func() bool { return !b.node.Running() })
			_, err := b.node.CutPower(luck)
			must(t, errors.Join(err, b.Start(b.ctx)))

			b.commit("erase "+secret, eraseStream(secret))
			b.await("the erased bytes leave", func() bool { return !holds(state, "data of "+secret) })
			b.expectEvents("kept", rounds, `"`+lasting+`"`)
		}
	}
}

func TestPowerLossDoesNotUndoACompaction(t *testing.T) {
	b := newBench(t, 1, nil)
	for _, step := range []string{appendText("kept", "lasting") + "," + appendText("gone", crashMark), eraseStream("gone")} {
		b.commit(step[:10], step)
		_, err := client.Call(b.ctx, b.db, commands.OpCompactCluster, &commands.PlainRequest{})
		must(t, err)
	}
	b.node.Kill()
	manifest := filepath.Join(b.node.DataDir, "state", "manifest")
	compacted, err := os.ReadFile(manifest)
	must(t, err)
	_, err = b.node.CutPower(nil)
	if found, _ := os.ReadFile(manifest); !bytes.Equal(found, compacted) {
		t.Error("an earlier manifest is back")
	}
	must(t, errors.Join(err, b.Start(b.ctx)))
	if b.expectEvents("kept", 1, `"lasting"`); holds(b.node.DataDir, crashMark) {
		t.Error("the erased bytes are back")
	}
}

func TestPowerLossDuringACompactionLosesNothing(t *testing.T) {
	b, lasting := newBench(t, 1, map[string]int64{"segment-bytes": 64 << 10}), strings.Repeat("lasting ", 4000)
	for round := range 8 {
		b.commit(fmt.Sprint(round), appendText("kept", lasting)+","+appendText("gone", crashMark))
	}
	b.compact(0)
	must(t, b.node.CrashAt("during-compact"))
	b.commit("erase", eraseStream("gone"))
	b.await("the node dies", func() bool {
		ctx, cancel := context.WithTimeout(b.ctx, time.Second)
		defer cancel()
		_, _ = client.Call(ctx, b.db, commands.OpCompactCluster, &commands.PlainRequest{})
		return !b.node.Running()
	})
	_, err := b.node.CutPower(rand.New(rand.NewPCG(1, 2)))
	must(t, errors.Join(err, b.Start(b.ctx)))
	b.compact(0)
	if b.expectEvents("kept", 8, `"`+lasting+`"`); holds(b.node.DataDir, crashMark) {
		t.Error("the erased bytes are left")
	}
}

func TestAMigrationSurvivesPowerLossAndAFullDiskAtEachPhase(t *testing.T) {
	b := newBench(t, 1, map[string]int64{"progress-every": 0})
	const fixture = "../server/testdata/format-1/"
	folder, err := zip.OpenReader(fixture + "folder.zip")
	must(t, err)
	defer folder.Close()
	want, err := os.ReadFile(fixture + "cut.backup")
	must(t, errors.Join(err, b.node.Wipe(), b.node.Disk.Offline(func() error { return os.CopyFS(b.node.DataDir, folder) })))
	stops := func(how, format string) {
		t.Helper()
		must(t, b.node.Start())
		b.await("the node stops "+how, func() bool { return !b.node.Running() })
		_, err := b.node.CutPower(nil)
		must(t, err)
		got, err := exec.CommandContext(b.ctx, b.Binary, "backup", "create", "-", "--data", b.node.DataDir).Output()
		if err != nil || !bytes.Equal(got, want) || !holds(filepath.Join(b.node.DataDir, "keyload.json"), `"format":`+format) {
			t.Fatalf("after a stop %s, the folder is not whole at format %s: %v; the log ends:\n%s", how, format, err, b.node.LogTail())
		}
	}
	b.node.Disk.Set(disk.Health{Full: true})
	if stops("on a full disk", "1"); !holds(b.node.LogPath, "it is as it was: free up to 1 MiB and start again") {
		t.Errorf("the log ends:\n%s", b.node.LogTail())
	}
	b.node.Disk.Set(disk.Health{})
	for _, point := range []string{"during-build", "after-build", "before-migrated"} {
		must(t, b.node.CrashAt(point))
		stops("at "+point, "1")
	}
	must(t, b.node.CrashAt("after-migrated"))
	stops("after the migration", "2")

	must(t, b.node.Start())
	b.await("the node serves", func() bool {
		return strings.Contains(b.node.LogTail()[strings.LastIndex(b.node.LogTail(), "migrated"):], "raised")
	})
	if _, err := os.Stat(filepath.Join(b.node.DataDir, "state.db")); err == nil || !holds(b.node.LogPath, "percent") {
		t.Errorf("the old store is left, or no progress was logged:\n%s", b.node.LogTail())
	}
}
