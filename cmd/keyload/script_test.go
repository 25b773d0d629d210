package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/keyload/keyload/server"
)

const patience = time.Minute

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"keyload": main}) }

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("XDG_CONFIG_HOME", filepath.Join(env.WorkDir, "config"))
			env.Setenv("PORTS", "127.0.0.1:0")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"node": node, "webhook": webhook, "exits": exits, "eventually": eventually, "capture": capture, "events": events,
			"unescape": unescape,
		},
	})
}

// node DIR starts a node, and points the variables at it.
func node(ts *testscript.TestScript, _ bool, args []string) {
	const anyPort = "127.0.0.1:0"
	n, err := server.Start(server.Config{Data: ts.MkAbs(args[0]), GRPC: anyPort, HTTP: anyPort, Raft: anyPort})
	ts.Check(err)
	ts.Defer(func() { _ = n.Close() })
	ts.Setenv("KEYLOAD_ADDR", n.GRPCAddr())
	ts.Setenv("NODE_HTTP", n.HTTPAddr())
	ts.Setenv("KEYLOAD_KEY", n.AdminKey())
}

// webhook FILE serves $WEBHOOK, and notes each request in the file.
func webhook(ts *testscript.TestScript, _ bool, args []string) {
	log, err := os.Create(ts.MkAbs(args[0]))
	ts.Check(err)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(log, "%s %s %.3s\n", r.Header.Get("Keyload-Message-Id"), body, r.Header.Get("Webhook-Signature"))
	}))
	ts.Defer(func() { hook.Close(); _ = log.Close() })
	ts.Setenv("WEBHOOK", hook.URL)
}

// exits CODE COMMAND... runs a command that must fail with this code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// eventually COMMAND... runs a command until it succeeds.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(patience); ts.Exec(args[0], args[1:]...) != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("it still fails after %v", patience)
		}
	}
}

// capture NAME PATTERN sets a variable to the pattern's group in the latest output.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("nothing matches %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// unescape @FILE TEXT, or unescape NAME TEXT, gives a file or a variable the bytes that Go's
// escapes stand for.
func unescape(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	if file, ok := strings.CutPrefix(args[0], "@"); ok {
		ts.Check(os.WriteFile(ts.MkAbs(file), []byte(text), 0o600))
	} else {
		ts.Setenv(args[0], text)
	}
}

// events FILE N writes n events of one stream.
func events(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[1])
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), numberedEvents(n, 1), 0o600))
}

func numberedEvents(n, streams int) []byte {
	var text strings.Builder
	for i := 1; i <= n; i++ {
		fmt.Fprintf(&text, `{"set":"s","stream":"s%d","type":"T","data":%d}`+"\n", i%streams, i)
	}
	return []byte(text.String())
}
