package mcp_test

import (
	"os/exec"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/keyload/keyload/internal/localcluster/testbinary"
	"github.com/keyload/keyload/keyloadtest"
)

func TestCommand(t *testing.T) {
	t.Parallel()
	binary, err := testbinary.Build()
	check(t, err)
	cluster := keyloadtest.StartCluster(t, 1)
	start := func(flags ...string) (*agent, *exec.Cmd) {
		cmd := exec.Command(binary, append([]string{"mcp", "--addr", cluster.Addrs()[0], "--database", "shop"}, flags...)...)
		cmd.Env, cmd.Stderr = []string{"KEYLOAD_KEY=" + cluster.AdminKey(), "HOME=" + t.TempDir()}, t.Output()
		return connect(t, &sdk.CommandTransport{Command: cmd, TerminateDuration: patience}), cmd
	}

	writer, _ := start()
	expect(t, writer.call("commit", putDocument("d", awkward)), "results", `[{"revision":1}]`)
	check(t, writer.Close()) // The end of its input ends it, with status 0.

	reader, cmd := start("--read-only")
	expect(t, reader.call("databases/list", "{}"), "databases", `[{"database":"shop"}]`)
	expect(t, tools(t, reader), `#(annotations.readOnlyHint==false)#`, "[]")

	// A signal ends it even while a call is open.
	g := goCaller{t, cluster.Client().Database("shop")}
	publish(g, "a")
	g.call("event-feeds/open", `{"feed":"f","sources":[{"topic":"t"}]}`)
	g.call("event-feeds/offer", `{"feed":"f"}`)
	go func() {
		_, _ = reader.CallTool(t.Context(), &sdk.CallToolParams{Name: "keyload_tail_event_feed", Meta: sdk.Meta{"progressToken": 1}, Arguments: map[string]string{"feed": "f"}})
	}()
	next(t, reader.progress)
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	ended := make(chan string)
	go func() { _ = reader.Wait(); close(ended) }()
	next(t, ended)
}
