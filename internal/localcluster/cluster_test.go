package localcluster_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/internal/localcluster/testbinary"
)

func config(t *testing.T, nodes int) (context.Context, localcluster.Config) {
	t.Helper()
	t.Parallel()
	binary, err := testbinary.Build()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx, localcluster.Config{Binary: binary, Dir: t.TempDir(), Nodes: nodes}
}

func TestLeaderIsReplacedAndAnEmptiedNodeReturns(t *testing.T) {
	ctx, config := config(t, 3)
	c, err := localcluster.Start(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	first, err := c.Leader(ctx)
	if err != nil {
		t.Fatal(err)
	}
	if err := first.Wipe(); err != nil || first.Running() {
		t.Fatalf("after Wipe: %v, running %v", err, first.Running())
	}
	if second, err := c.Leader(ctx); err != nil || second == first {
		t.Fatalf("the next leader is %v: %v", second, err)
	}
	if err := c.Start(ctx); err != nil {
		t.Fatal(err)
	}
	if err := c.Stop(ctx); err != nil {
		t.Fatal(err)
	}
}

func TestFailedStartShowsTheNodesOwnWords(t *testing.T) {
	ctx, config := config(t, 1)
	config.Prepare = func(_ *localcluster.Node, cmd *exec.Cmd) error {
		cmd.Args = append(cmd.Args, "--no-such-flag")
		return nil
	}
	if _, err := localcluster.Start(ctx, config); err == nil || !strings.Contains(err.Error(), "--no-such-flag") {
		t.Fatalf("got %v", err)
	}
}

// The test binary doubles as a parent that starts one node and then waits to be killed.
func TestMain(m *testing.M) {
	dir := os.Getenv("PARENT_DIR")
	if dir == "" {
		os.Exit(m.Run())
	}
	c, err := localcluster.Start(context.Background(), localcluster.Config{Binary: os.Getenv("PARENT_BINARY"), Dir: dir, Nodes: 1})
	if err != nil {
		panic(err)
	}
	fmt.Println(c.Nodes[0].HTTP)
	<-c.Nodes[0].Exited()
}

func TestNodesDieWithTheirParent(t *testing.T) {
	ctx, config := config(t, 1)
	parent := exec.CommandContext(ctx, os.Args[0])
	parent.Env, parent.Stderr = append(os.Environ(), "PARENT_DIR="+config.Dir, "PARENT_BINARY="+config.Binary), os.Stderr
	out, err := parent.StdoutPipe()
	if err == nil {
		err = parent.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	addr, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	_ = parent.Process.Kill()
	_ = parent.Wait()
	for ctx.Err() == nil {
		conn, err := net.Dial("tcp", strings.TrimSpace(addr))
		if err != nil {
			return
		}
		_ = conn.Close()
		time.Sleep(20 * time.Millisecond)
	}
	t.Fatal("the node still listens")
}
