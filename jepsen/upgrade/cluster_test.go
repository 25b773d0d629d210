//go:build history

package upgrade

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/internal/localcluster/testbinary"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/jepsen/rig"
)

const patience = 90 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, met func() bool) {
	t.Helper()
	if !watch.Poll(t.Context(), patience, func() bool { return met() || !watch.Sleep(t.Context(), 20*time.Millisecond) }) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// binaries returns the released keyload and this checkout's, both with the hooks that a rig needs.
func binaries(t *testing.T) (released, current string) {
	released, err := testbinary.BuildAt(testbinary.FirstRelease, "./cmd/keyload", "faults")
	check(t, err)
	current, err = testbinary.Build("faults")
	check(t, err)
	return released, current
}

// cluster is a rig that is spoken to in HTTP and JSON, as the first release documents them.
type cluster struct {
	*rig.Rig
	t *testing.T
}

func start(t *testing.T, binary string, nodes int) *cluster {
	return startIn(t, t.TempDir(), binary, nodes)
}

func startIn(t *testing.T, dir, binary string, nodes int) *cluster {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	r, err := rig.Start(ctx, rig.Config{Binary: binary, Dir: dir, Nodes: nodes, Tuning: map[string]int64{"checkpoint-bytes": 1 << 20, "log-bytes": 32 << 20}})
	check(t, err)
	t.Cleanup(func() {
		r.Close()
		for _, n := range r.Nodes {
			if t.Failed() {
				t.Logf("the log of %s ends:\n%s", n.Name, n.LogTail())
			}
		}
	})
	return &cluster{r, t}
}

// reply is the body of an answer. Only that of a refusal has a code.
type reply string

func (r reply) get(path string) string { return gjson.Get(string(r), path).String() }

func (r reply) code() string { return r.get("code") }

func post(ctx context.Context, n *rig.Node, key, operation, body string) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+n.HTTP+"/v1/"+operation, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + key}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if code := reply(answer).code(); err == nil && (code == "Unavailable" || code == "UnknownWriteOutcome") {
		err = fmt.Errorf("%s: %s", n.Name, answer)
	}
	return reply(answer), err
}

// send tries one node after another, as a client does, until one gives an answer.
func send(ctx context.Context, nodes []*rig.Node, first int, key, operation, body string) (reply, error) {
	deadline := time.Now().Add(patience)
	for i := first; ; i++ {
		answer, err := post(ctx, nodes[i%len(nodes)], key, operation, body)
		if err == nil || time.Now().After(deadline) || !watch.Sleep(ctx, 10*time.Millisecond) {
			return answer, err
		}
	}
}

// ask has one node serve a request of admin's.
func (c *cluster) ask(n *rig.Node, operation, body string) reply {
	c.t.Helper()
	answer, err := send(c.t.Context(), []*rig.Node{n}, 0, c.AdminKey, operation, body)
	check(c.t, err)
	same(c.t, operation+" answers "+string(answer), answer.code(), "")
	return answer
}

func (c *cluster) status(n *rig.Node) reply {
	c.t.Helper()
	return c.ask(n, "cluster/status", "{}")
}

func (c *cluster) metric(n *rig.Node, name string) string {
	metrics, err := localcluster.Fetch(c.t.Context(), http.DefaultTransport, "http://"+n.HTTP+"/metrics", c.AdminKey, nil)
	check(c.t, err)
	return strings.TrimPrefix(regexp.MustCompile(`(?m)^keyload_`+regexp.QuoteMeta(name)+` .*`).FindString(string(metrics)), "keyload_"+name+" ")
}

func (c *cluster) lead(n *rig.Node) {
	c.t.Helper()
	eventually(c.t, n.Name+" leads", func() bool {
		answer, _ := post(c.t.Context(), n, c.AdminKey, "cluster/transfer", `{"name":"`+n.Name+`"}`)
		return answer.get("leader") == n.Name
	})
}

func (c *cluster) stop(n *rig.Node) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	check(c.t, n.Stop(ctx))
}

// restart does what the runbook says to do on each host.
func (c *cluster) restart(n *rig.Node, binary string) {
	c.t.Helper()
	c.stop(n)
	n.Use(binary)
	check(c.t, n.Start())
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	check(c.t, n.WaitReady(ctx))
}

// verify requires equal replicas, as the digests and the checksums of the entries show them.
func (c *cluster) verify() {
	c.t.Helper()
	for _, n := range c.Nodes {
		var report reply
		eventually(c.t, "every member gives a digest", func() bool {
			report = c.ask(n, "cluster/verify", "{}")
			return report.get(`replicas.#(digest%"?*")#|#`) == fmt.Sprint(len(c.Nodes))
		})
		same(c.t, "the replicas are "+string(report), report.get("consistent"), "true")
		same(c.t, n.Name+" has diverged", n.Diverged(), false)
	}
}

func (c *cluster) awaitLog(n *rig.Node, text string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("%s logs %q", n.Name, text), func() bool {
		log, _ := os.ReadFile(n.LogPath)
		return bytes.Contains(log, []byte(text))
	})
}

// run runs a program that is set up for the cluster, and returns all that it printed.
func (c *cluster) run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = c.Dir, append(c.Env(), "HOME="+c.Dir, "TMPDIR="+c.Dir)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (c *cluster) mustRun(program string, args ...string) string {
	c.t.Helper()
	out, err := c.run(program, args...)
	if err != nil {
		c.t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return out
}
