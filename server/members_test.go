package server_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/raftnode"
)

func TestARollingRestartFailsNoRequest(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	c := cluster.Client()
	counters, jobs := client.NewCollection[uint64](c, "counters"), client.NewQueue[uint64](c, "jobs")
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()

	var load sync.WaitGroup
	var commits, worked atomic.Int64
	var stop atomic.Bool
	for i := range 4 {
		load.Go(func() {
			id := fmt.Sprint(i)
			for n := uint64(0); !stop.Load(); n++ {
				if _, err := c.Commit(ctx, "", counters.Put(id, n, client.Expect(n)), jobs.Enqueue(n)); err != nil {
					t.Errorf("commit: %v", err)
					return
				}
				commits.Add(1)
				if found, err := counters.Get(ctx, id); err != nil || found.Revision != n+1 {
					t.Errorf("after revision %d, read %+v, %v", n+1, found, err)
					return
				}
			}
		})
	}
	var worker sync.WaitGroup
	worker.Go(func() {
		err := jobs.Work(ctx, func(context.Context, *client.Job[uint64]) error { worked.Add(1); return nil }, client.Concurrency(32))
		same(t, "the worker's end", err, nil)
	})
	progress := func() {
		goal := commits.Load() + 20
		eventually(t, "commits go on", func() bool { return commits.Load() >= goal || t.Failed() })
	}
	for _, pick := range []func() int{cluster.Leader, func() int { return 0 }, func() int { return 1 }, func() int { return 2 }} {
		progress()
		cluster.Restart(pick())
	}
	progress()
	stop.Store(true)
	load.Wait()
	eventually(t, "every job is worked", func() bool { return worked.Load() >= commits.Load() })
	cancel()
	worker.Wait()
	same(t, "jobs worked", worked.Load(), commits.Load())
	verified := connect(t, cluster.Nodes[0]).ok("cluster/verify", "")
	same(t, "the replicas agree in "+verified.body, verified.get("consistent"), "true")
}

func TestTransferCompactAndRemove(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	next := (cluster.Leader() + 1) % 3
	name, admin := fmt.Sprint("n", next+1), connect(t, cluster.Nodes[next])
	same(t, "the leader", admin.ok("cluster/transfer", `"name":"`+name+`"`).get("leader"), name)
	compaction := admin.ok("cluster/compact", "")
	same(t, "the compaction", compaction.get("compacted")+compaction.get("missed"), `["n1","n2","n3"][]`)

	// The node that takes the request is the one that goes, and it is the leader.
	removal := admin.call("cluster/remove", `"name":"`+name+`"`)
	same(t, removal.body, removal.code, "")
	<-cluster.Nodes[next].Done()
	same(t, "why it stopped", errors.Is(cluster.Nodes[next].Err(), raftnode.ErrRemoved), true)
	left := connect(t, cluster.Nodes[(next+1)%3])
	left.commit(enqueue("m", "1"))
	same(t, "the voters", left.ok("cluster/status", "").get("members.*.voter"), "true true")
}

func TestADivergedReplicaShowsInTheStatusAndItsMetrics(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3)
	admin := connect(t, cluster.Nodes[0])
	admin.commit(enqueue("before", "1"))
	same(t, "the versions", admin.ok("cluster/status", "").get("members.*.max_cluster_version"), "2 2 2")
	cluster.Stop(2)
	s := must(store.Open(filepath.Join(cluster.Data(2), "state"), store.Options{}))
	tx := must(s.Begin())
	tx.Append([]byte("a record that makes the numbers of all later ones differ"))
	tx.Keep()
	tx.Publish(s.Applied())
	same(t, "closing", s.Close(), nil)
	cluster.Restart(2)

	admin.commit(enqueue("after", "1"))
	var status answer
	eventually(t, "the status shows it", func() bool {
		status = admin.ok("cluster/status", "")
		return status.get("members.2.diverged_at") != ""
	})
	same(t, "the others", status.get("members.0.diverged_at")+status.get("members.1.diverged_at"), "")
	same(t, "its metric", fmt.Sprint(connect(t, cluster.Nodes[2]).metric("diverged_at")), status.get("members.2.diverged_at"))
	same(t, "another's metric", admin.metric("diverged_at"), 0)
}
