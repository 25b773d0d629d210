package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/jepsen/nemesis"
	"github.com/keyload/keyload/jepsen/rig"
)

func TestPowerLossLosesNothingAcknowledged(t *testing.T) {
	report := hold(t, trial{seed: 1, duration: time.Second, workloads: []string{"transfer", "retry"}, faults: []string{"power"}})
	if cuts := strings.Count(report, "cut the power of n1") * strings.Count(report, "cut the power of n2") * strings.Count(report, "cut the power of n3"); cuts == 0 {
		t.Error("this seed no longer cuts the power of every node")
	}
}

const (
	putOrder    = `{"put_document":{"collection":"orders","id":"o1","data":"placed"}}`
	appendOrder = `{"append":{"set":"orders","stream":"o1","events":[{"type":"Placed","data":1}]}}`
	enqueueMail = `{"enqueue":{"queue":"emails","data":"o1"}}`
	purgeOrder  = `{"purge":{"set":"orders","stream":"o1","through":2}}`
	untouched   = "document=0 events=1..3 jobs=0"

	midLogWrite = "mid-log-write"
	crashMark   = "Xq7Zk2pW" // It repeats nothing, so compression leaves it as it is.
)

type crashCase struct {
	name, mutations string
	pinned          bool
	outcome, after  string
}

// One node has no peer to learn from, so whatever it holds afterwards came from its own disk.
func TestCrashAtEachPhaseOfACommit(t *testing.T) {
	t.Parallel()
	for _, c := range []crashCase{
		{"commit", putOrder + "," + appendOrder + "," + enqueueMail, false, "accepted", "document=1 events=1..4 jobs=1"},
		{"purge", purgeOrder + "," + putOrder, false, "accepted", "document=1 events=3..3 jobs=0"},
		{"refused purge", putOrder + "," + purgeOrder, true, "ResourceExhausted", untouched},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			cluster, err := rig.Start(ctx, rig.Config{Binary: binary(t, "faults"), Dir: t.TempDir(), Nodes: 1})
			if err != nil {
				t.Fatal(err)
			}
			defer cluster.Close()
			for _, point := range slices.Insert(slices.Clone(nemesis.CommitPoints), 1, midLogWrite) {
				if !t.Run(point, func(t *testing.T) { c.crashAt(ctx, t, cluster, point) }) {
					return
				}
			}
		})
	}
}

func (c crashCase) crashAt(ctx context.Context, t *testing.T, cluster *rig.Rig, point string) {
	node := cluster.Nodes[0]
	db, err := client.New(client.Config{Addresses: cluster.GRPCAddrs(), Key: cluster.AdminKey, Scope: client.Scope{Database: point}})
	must(t, err)
	defer db.Close()
	_, err = commit(ctx, db, "before-"+point, appendOrder+","+appendOrder+","+appendOrder)
	must(t, err)
	if c.pinned {
		_, err = client.Call(ctx, db, commands.OpCreateGroup, &commands.CreateGroupRequest{Group: "pin", Source: &commands.GroupSource{Set: "orders"}})
		must(t, err)
	}

	id := crashMark + point
	first := crash(ctx, t, node, db, point, func(ctx context.Context) (string, error) { return commit(ctx, db, id, c.mutations) })
	if point != midLogWrite { // There, the half that was written is what recovery must cope with.
		_, err = node.CutPower(nil)
		must(t, err)
	}
	must(t, cluster.Start(ctx))

	_, err = client.Call(ctx, db, commands.OpGetReceipt, &commands.PlainRequest{Meta: &commands.Meta{CommandId: id}})
	want := c.after
	if unsynced := point == "before-log-write" || point == midLogWrite; unsynced && errors.Is(err, commands.NotFound) {
		want = untouched
	} else if err != nil {
		t.Fatalf("the receipt: %v", err)
	}
	expectState(ctx, t, db, want)

	for range 2 {
		again, err := commit(ctx, db, id, c.mutations)
		if err != nil || !strings.HasPrefix(again, c.outcome) || first != "" && again != first {
			t.Fatalf("the retry got %q, %v; the first answer was %q", again, err, first)
		}
		first = again
		expectState(ctx, t, db, c.after)
	}
	if _, err := commit(ctx, db, id, enqueueMail); !errors.Is(err, commands.Conflict) {
		t.Errorf("other content under the same ID got %v", err)
	}
	expectState(ctx, t, db, c.after)
	if next, err := commit(ctx, db, "after-"+point, appendOrder); err != nil || !strings.HasPrefix(next, "accepted") {
		t.Errorf("the next command got %q, %v", next, err)
	}
}

// crash has the node die at the given phase of send, and gives the answer, if one came first.
func crash(ctx context.Context, t *testing.T, node *rig.Node, db *client.Client, point string, send func(context.Context) (string, error)) (answer string) {
	alive, died := context.WithCancel(ctx)
	defer died()
	exited := node.Exited()
	go func() { <-exited; died() }()
	switch {
	case point == midLogWrite:
		node.Disk.TearAt([]byte(crashMark))
		answer, _ = send(alive)
	case strings.HasSuffix(point, "-checkpoint"):
		var err error
		answer, err = send(alive)
		must(t, errors.Join(err, node.CrashAt(point)))
		// A compaction starts with a checkpoint, if there is anything to write.
		_, _ = commit(alive, db, "filler-"+point, `{"enqueue":{"queue":"filler","data":1}}`)
		_, _ = client.Call(alive, db, commands.OpCompactCluster, &commands.PlainRequest{})
	default:
		must(t, node.CrashAt(point))
		answer, _ = send(alive)
	}
	if <-alive.Done(); node.Running() || node.Armed(point) || node.Panicked() {
		t.Fatalf("the node did not die at %s; its log ends:\n%s", point, node.LogTail())
	}
	return answer
}

// commit gives the command's stored outcome as text that differs if any byte of it does.
func commit(ctx context.Context, db *client.Client, id, mutations string) (string, error) {
	request := new(commands.CommitRequest)
	if err := commands.DecodeJSON(fmt.Appendf(nil, `{"command_id":%q,"mutations":[%s]}`, id, mutations), request); err != nil {
		return "", err
	}
	receipt, err := client.Call(ctx, db, commands.OpCommit, request)
	kind, outcome := "accepted", proto.Message(receipt)
	if problem := commands.AsProblem(err); problem.GetStored() && !problem.Is(commands.Conflict) {
		kind, outcome = problem.Code, problem
	} else if err != nil {
		return "", err
	}
	encoded, err := proto.Marshal(outcome)
	return kind + " " + string(encoded), err
}

func expectState(ctx context.Context, t *testing.T, db *client.Client, want string) {
	t.Helper()
	found, err := client.Call(ctx, db, commands.OpGetDocument, &commands.GetDocumentRequest{Collection: "orders", Id: "o1"})
	if !errors.Is(err, commands.NotFound) {
		must(t, err)
	}
	page, err := client.Call(ctx, db, commands.OpReadStream, &commands.ReadStreamRequest{Log: &commands.Log{Set: "orders", Stream: "o1"}})
	must(t, err)
	queue, err := client.Call(ctx, db, commands.OpGetQueue, &commands.QueueRequest{Queue: "emails"})
	if !errors.Is(err, commands.NotFound) {
		must(t, err)
	}
	if len(page.Events) == 0 {
		t.Fatalf("no event is left, want %s", want)
	}
	got := fmt.Sprintf("document=%d events=%d..%d jobs=%d",
		found.GetDocument().GetRevision(), page.Events[0].Revision, page.Events[len(page.Events)-1].Revision, queue.GetReady())
	if got != want {
		t.Fatalf("the node holds %s, want %s", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
