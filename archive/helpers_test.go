package archive_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/internal/fakes3"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

// patience is for a machine that is very busy.
const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.600s, want %.600s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func mentions[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("%s: got %v, which lacks %q", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func startS3(t *testing.T) *fakes3.Server {
	s3 := fakes3.Start()
	t.Cleanup(s3.Close)
	return s3
}

func startCluster(t *testing.T, size int, config archive.Config) (*keyloadtest.Cluster, user) {
	cluster := keyloadtest.StartCluster(t, size, func(c *server.Config) { c.Archive = config })
	admin := adminOf(t, cluster.Nodes[0])
	admin.awaitArchive()
	return cluster, admin
}

// user calls one node over HTTP.
type user struct {
	t   *testing.T
	url string
	key string
}

func adminOf(t *testing.T, node *server.Server) user { return user{t, node.URL(), node.AdminKey()} }

func (u user) as(key string) user { u.key = key; return u }

var once = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (u user) send(method, path, body string) string {
	request := must(http.NewRequest(method, u.url+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+u.key)
	response := must(once.Do(request))
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

// call takes the members of the request's JSON object, and tries again while there is no leader.
func (u user) call(op, fields string, args ...any) (reply gjson.Result) {
	u.t.Helper()
	eventually(u.t, op+" is served", func() bool {
		reply = gjson.Parse(u.send(http.MethodPost, "/v1/"+op, "{"+fmt.Sprintf(fields, args...)+"}"))
		return reply.Get("code").Str != "Unavailable" && reply.Get("code").Str != "UnknownWriteOutcome"
	})
	return reply
}

func (u user) ok(op, fields string, args ...any) gjson.Result {
	u.t.Helper()
	reply := u.call(op, fields, args...)
	if reply.Get("code").Exists() {
		u.t.Fatalf("%s: %s", op, reply.Raw)
	}
	return reply
}

func (u user) tryCommit(mutations string, args ...any) gjson.Result {
	u.t.Helper()
	return u.call("commit", `"command_id":%q,"mutations":[%s]`, rand.Text(), fmt.Sprintf(mutations, args...))
}

func (u user) commit(mutations string, args ...any) archive.Point {
	u.t.Helper()
	receipt := u.ok("commit", `"command_id":%q,"mutations":[%s]`, rand.Text(), fmt.Sprintf(mutations, args...))
	return archive.Point{Position: receipt.Get("position").Uint(), Time: receipt.Get("time").Time()}
}

// publish adds an event to the topic that published reads.
func (u user) publish(data string) archive.Point {
	u.t.Helper()
	return u.commit(`{"publish":{"topic":"t","events":[{"type":"T","data":%q}]}}`, data)
}

func (u user) published() string {
	u.t.Helper()
	return words(u.ok("streams/read", `"topic":"t","limit":1000`).Get("events.#.data"))
}

func words(list gjson.Result) string {
	var all []string
	for _, item := range list.Array() {
		all = append(all, item.String())
	}
	return strings.Join(all, " ")
}

func (u user) status() gjson.Result { return u.ok("cluster/status", "") }

// awaitArchive returns the status once the archive has all that is committed.
func (u user) awaitArchive() (status gjson.Result) {
	u.t.Helper()
	eventually(u.t, "the archive has caught up", func() bool {
		status = u.status()
		a := status.Get("archive")
		return a.Get("position").Raw == status.Get("position").Raw && a.Get("lag").Str == "0s" && a.Get("error").Str == ""
	})
	return status
}

// nextBase moves the cluster's time on, and waits for the base that is then due.
func nextBase(cluster *keyloadtest.Cluster, admin user, after time.Duration) {
	admin.t.Helper()
	last := admin.awaitArchive().Get("archive.last_base").Str
	cluster.Advance(after)
	eventually(admin.t, "there is a new base", func() bool { return admin.status().Get("archive.last_base").Str != last })
}

func open(t *testing.T, url string, identities ...string) *archive.Reader {
	reader := must(archive.Open(url, identities...))
	t.Cleanup(reader.Close)
	return reader
}

func at(p archive.Point) archive.Target { return archive.Target{Position: &p.Position} }

// restored is a folder that a restore has filled, or why it has not.
type restored struct {
	archive.Restored
	t                 *testing.T
	data, incarnation string
	err               error
}

func restore(t *testing.T, reader *archive.Reader, target archive.Target) restored {
	t.Helper()
	r := restored{t: t, data: filepath.Join(t.TempDir(), "data")}
	r.incarnation, r.Restored, r.err = server.RestoreArchive(t.Context(), reader, target, r.data)
	if _, err := os.Stat(r.data); r.err != nil && err == nil {
		t.Errorf("a restore that failed has left its folder: %v", r.err)
	}
	return r
}

func (r restored) serve(config archive.Config) (*server.Server, user) {
	r.t.Helper()
	check(r.t, r.err)
	const anyPort = "127.0.0.1:0"
	node := must(server.Start(server.Config{Data: r.data, GRPC: anyPort, HTTP: anyPort, Raft: anyPort, MinFreeBytes: 1, Archive: config}))
	r.t.Cleanup(func() { _ = node.Close() })
	check(r.t, node.WaitReady(r.t.Context()))
	return node, adminOf(r.t, node)
}

func (r restored) published() string {
	r.t.Helper()
	node, admin := r.serve(archive.Config{})
	defer node.Close()
	return admin.published()
}

// ranges gives the positions that each incarnation can restore, as in "0-3 7-9; 3-4".
func ranges(t *testing.T, reader *archive.Reader) string {
	var all []string
	for _, incarnation := range must(reader.List(t.Context())).Incarnations {
		var own []string
		for _, r := range incarnation.Ranges {
			own = append(own, fmt.Sprintf("%d-%d", r.From.Position, r.To.Position))
		}
		all = append(all, strings.Join(append(own, incarnation.Damage...), " "))
	}
	return strings.Join(all, "; ")
}

func verifyWhole(t *testing.T, reader *archive.Reader) []archive.Verification {
	t.Helper()
	found := must(reader.Verify(t.Context(), ""))
	for _, v := range found {
		same(t, "the damage", fmt.Sprint(v.Damage), "[]")
	}
	return found
}

func asJSON[T any](value T) string { return string(must(json.Marshal(value))) }

// filesIn returns the names of all files below a folder.
func filesIn(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func holds(dir, text string) bool {
	for _, name := range filesIn(dir) {
		if content, _ := os.ReadFile(filepath.Join(dir, name)); bytes.Contains(content, []byte(text)) {
			return true
		}
	}
	return false
}

func copyOf(t *testing.T, dir string) string {
	copied := filepath.Join(t.TempDir(), "copy")
	check(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}
