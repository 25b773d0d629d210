//go:build unix

package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/internal/localcluster/testbinary"
)

const projectorVariable = "KEYLOAD_TEST_PROJECTOR"

func TestMain(m *testing.M) {
	if os.Getenv(projectorVariable) != "" {
		fmt.Fprintln(os.Stderr, project())
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

func startProcesses(t *testing.T) (*localcluster.Cluster, *client.Client) {
	binary, err := testbinary.Build()
	check(t, err)
	cluster, err := localcluster.Start(patient(t), localcluster.Config{Binary: binary, Dir: t.TempDir()})
	check(t, err)
	t.Cleanup(cluster.Close)
	c, err := client.Dial(patient(t), client.Config{Addresses: cluster.GRPCAddrs(), Key: cluster.AdminKey})
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return cluster, c
}

func TestWritesAndFollowsOutlastTheLeader(t *testing.T) {
	t.Parallel()
	cluster, c := startProcesses(t)
	ctx, accounts := patient(t), accountsIn(c)
	_, err := client.Dial(ctx, client.Config{Addresses: cluster.GRPCAddrs(), Key: "wrong"})
	wantError(t, err, commands.Unauthenticated)

	var written, followed atomic.Uint64
	var enough atomic.Bool
	var writers, follower sync.WaitGroup
	following, stopFollowing := context.WithCancel(ctx)
	defer follower.Wait()
	defer stopFollowing()
	follower.Go(func() {
		for e, err := range accounts.Follow(following, 0) {
			if err != nil && !errors.Is(err, context.Canceled) || err == nil && e.Sequence != followed.Add(1) {
				t.Errorf("in the place of sequence %d came %v, %v", followed.Load(), e.Event, err)
				return
			}
		}
	})
	finishWriting := func() { enough.Store(true); writers.Wait() }
	defer finishWriting()
	for writer := range 4 {
		writers.Go(func() {
			// A write that was lost or doubled would make the next expectation fail.
			for n := uint64(0); !enough.Load(); n++ {
				if _, err := c.Commit(ctx, "", accounts.Stream(fmt.Sprint(writer)).Append(deposited{1}, client.Expect(n))); err != nil {
					t.Error(err)
					return
				}
				written.Add(1)
			}
		})
	}
	progress := func() {
		target := written.Load() + 50
		eventually(t, "writes and the follow go on", func() bool { return t.Failed() || followed.Load() > target })
	}

	progress()
	leader, err := cluster.Leader(ctx)
	check(t, err)
	leader.Kill()
	progress()
	check(t, cluster.Start(ctx))
	leader, err = cluster.Leader(ctx)
	check(t, err)
	leader.Signal(syscall.SIGSTOP)
	progress()
	leader.Signal(syscall.SIGCONT)
	finishWriting()
	eventually(t, "the follow has every write", func() bool { return t.Failed() || followed.Load() == written.Load() })
}

// project is a worker process. It lists each stream's amounts in a document, with no care for repeats.
func project() error {
	c, err := client.New(client.Config{})
	if err != nil {
		return err
	}
	go func() { // It ends with the test, however that ends.
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(1)
	}()
	lists := client.NewCollection[[]int](c, "lists")
	return accountsIn(c).Group("lists").Work(context.Background(), func(ctx context.Context, job *client.Job[accountEvent]) error {
		list, err := lists.Get(ctx, job.Key)
		if err != nil && !errors.Is(err, commands.NotFound) {
			return err
		}
		time.Sleep(5 * time.Millisecond)
		job.WithAck(lists.Put(job.Key, append(list.Data, job.Data.(deposited).Amount)))
		return nil
	}, client.Concurrency(2), client.Lease(time.Second), quiet)
}

func TestProjectionIsExactThroughKills(t *testing.T) {
	t.Parallel()
	const streams, events = 30, 20
	cluster, c := startProcesses(t)
	ctx, group := patient(t), accountsIn(c).Group("lists")
	for stream := range streams {
		deposit(t, c, fmt.Sprint(stream), events)
	}
	check(t, group.Create(ctx, client.GroupConfig{}))
	spawn := func() *exec.Cmd {
		cmd := exec.Command(os.Args[0])
		cmd.Env, cmd.Stderr = slices.Concat(os.Environ(), cluster.Env(), []string{projectorVariable + "=1"}), os.Stderr
		_, err := cmd.StdinPipe()
		check(t, err)
		check(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		return cmd
	}
	awaitLag := func(lag int) {
		eventually(t, fmt.Sprint("the lag is down to ", lag), func() bool {
			info, err := group.Info(ctx)
			check(t, err)
			return info.Lag <= uint64(lag)
		})
	}

	for i, worker := range []*exec.Cmd{spawn(), spawn(), spawn(), spawn()} {
		awaitLag(streams * events * (5 - i) / 6)
		check(t, worker.Process.Kill())
		spawn()
		if i == 1 {
			leader, err := cluster.Leader(ctx)
			check(t, err)
			leader.Kill()
		}
	}
	awaitLag(0)
	lists := collect(t, client.NewCollection[[]int](c, "lists").List(ctx, ""), func(d client.Document[[]int]) []int { return d.Data })
	same(t, lists, slices.Repeat([][]int{upTo(events)}, streams))
}
