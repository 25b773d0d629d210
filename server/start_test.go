package server_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/server"
)

const anyPort = "127.0.0.1:0"

func onFreePorts(config server.Config) server.Config {
	config.GRPC, config.HTTP, config.Raft = cmp.Or(config.GRPC, anyPort), cmp.Or(config.HTTP, anyPort), cmp.Or(config.Raft, anyPort)
	config.MinFreeBytes = cmp.Or(config.MinFreeBytes, 1)
	return config
}

// launch starts a node that may never become ready.
func launch(t *testing.T, config server.Config) *server.Server {
	t.Helper()
	node, err := server.Start(onFreePorts(config))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { same(t, "closing", node.Close(), nil) })
	return node
}

func start(t *testing.T, config server.Config) *server.Server {
	t.Helper()
	node := launch(t, config)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := node.WaitReady(ctx); err != nil {
		t.Fatal(err)
	}
	return node
}

// listing names everything under dir.
func listing(dir string) string {
	var names []string
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			names = append(names, path)
		}
		return err
	})
	return strings.Join(names, " ")
}

func TestASingleNodeMakesItsSecretsAndKeepsThem(t *testing.T) {
	var log bytes.Buffer
	config := server.Config{Data: filepath.Join(t.TempDir(), "new", "data"), Logger: slog.New(slog.NewTextHandler(&log, nil))}
	first := start(t, config)
	same(t, "the key file", string(must(os.ReadFile(filepath.Join(config.Data, "secrets", "admin.key")))), first.AdminKey()+"\n")
	admin := connect(t, first)
	admin.commit(appendTo("o1", "e1", marked))
	admin.call("commit", mutations(appendTo("o1", "e1", marked)))
	admin.as("kl_mistaken").call("cluster/status", "")
	same(t, "closing", first.Close(), nil)
	<-first.Done()
	same(t, "the failure of a closed node", first.Err(), nil)
	for _, unwanted := range []string{"kl_", "marker", "level=ERROR"} {
		same(t, fmt.Sprintf("%q is in the log:\n%s", unwanted, &log), strings.Contains(log.String(), unwanted), false)
	}

	second := connect(t, start(t, config)).as(first.AdminKey())
	same(t, "the events", second.ok("streams/read", `"set":"orders","stream":"o1"`).get("events.*.id"), "e1")
}

func TestAFirstStartThatWasKilledWhileMakingSecretsIsRepeated(t *testing.T) {
	data := t.TempDir()
	half := filepath.Join(data, "secrets.part")
	same(t, "secrets", secrets.Init(half), nil)
	same(t, "the one not yet written", os.Remove(filepath.Join(half, secrets.CAKeyFile)), nil)
	node := start(t, server.Config{Data: data})
	same(t, "the key file", string(must(os.ReadFile(filepath.Join(data, "secrets", "admin.key")))), node.AdminKey()+"\n")
	same(t, "what is left of the first try", listing(half), "")
}

func TestABadStartChangesNothing(t *testing.T) {
	root := t.TempDir()
	taken := must(net.Listen("tcp", anyPort))
	defer taken.Close()
	fresh, foreign, running, keys := filepath.Join(root, "fresh"), filepath.Join(root, "foreign"), filepath.Join(root, "running"), filepath.Join(root, "keys")
	same(t, "secrets", secrets.Init(keys), nil)
	same(t, "a folder", os.Mkdir(foreign, 0o700), nil)
	same(t, "a file", os.WriteFile(filepath.Join(foreign, "thesis.txt"), nil, 0o600), nil)
	start(t, server.Config{Data: running})

	for mentions, config := range map[string]server.Config{
		"--grpc":          {Data: fresh, GRPC: taken.Addr().String()},
		"--http":          {Data: fresh, HTTP: taken.Addr().String()},
		"--raft":          {Data: fresh, Raft: taken.Addr().String()},
		"missing port":    {Data: fresh, HTTP: "7401"},
		"without a port":  {Data: fresh, Advertise: "db1:7400"},
		"--secrets DIR":   {Data: fresh, Peers: []string{taken.Addr().String()}},
		"keyload init":    {Data: fresh, Secrets: filepath.Join(root, "absent")},
		"go together":     {Data: fresh, TLSCert: "cert.pem"},
		"exclude":         {Data: fresh, TLSCert: "cert.pem", TLSKey: "key.pem", Plaintext: true},
		"PEM":             {Data: fresh, TLSCert: filepath.Join(keys, "admin.key"), TLSKey: filepath.Join(keys, "ca.key")},
		"--name":          {Data: fresh, Name: "two\nlines"},
		"but no secrets":  {Data: foreign},
		"thesis.txt":      {Data: foreign, Secrets: keys},
		"in use":          {Data: running},
		"not a directory": {Data: filepath.Join(foreign, "thesis.txt")},
	} {
		before := listing(root)
		node, err := server.Start(onFreePorts(config))
		if err == nil {
			_ = node.Close()
		}
		if !strings.Contains(fmt.Sprint(err), mentions) {
			t.Errorf("got %v, want an error that mentions %q", err, mentions)
		}
		same(t, "the files after "+mentions, listing(root), before)
	}
}
