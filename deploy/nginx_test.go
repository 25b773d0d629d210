//go:build deploy

package deploy_test

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freeAddr(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// startNginx runs it on the content of an http block until it listens at addr, and gives its error log's path.
func startNginx(t *testing.T, addr, block string) string {
	dir := t.TempDir()
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		block += fmt.Sprintf("\n%s_temp_path %s;", kind, kind)
	}
	check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte("daemon off; master_process off; pid pid; events {} http { access_log off;\n"+block+"}"), 0o600))
	log := filepath.Join(dir, "error.log")
	nginx := exec.Command("nginx", "-p", dir, "-c", "nginx.conf", "-e", log)
	nginx.Stderr = t.Output()
	check(t, nginx.Start())
	t.Cleanup(func() { _, _ = nginx.Process.Kill(), nginx.Wait() })
	if !watch.Poll(t.Context(), time.Minute, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}) {
		t.Fatal("nginx does not listen")
	}
	return log
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// enqueue commits a number of messages of 100 KB.
func enqueue(ctx context.Context, c *client.Client, count int) error {
	var mutations []client.Mutation
	for range count {
		mutations = append(mutations, client.NewQueue[string](c, "jobs").Enqueue(strings.Repeat("x", 100_000)))
	}
	_, err := c.Commit(ctx, "", mutations...)
	return err
}

func enqueueTogether(ctx context.Context, c *client.Client, callers, each int) error {
	var group errgroup.Group
	for range callers {
		group.Go(func() error { return enqueue(ctx, c, each) })
	}
	return group.Wait()
}

func expectReady(t *testing.T, c *client.Client, want uint64) {
	t.Helper()
	if info, err := client.NewQueue[string](c, "jobs").Info(patient(t)); err != nil || info.Ready != want {
		t.Fatalf("got %+v, %v; want %d ready", info, err, want)
	}
}

func TestTheClientBehindNginxsDefaults(t *testing.T) {
	cluster, addr, ctx := keyloadtest.StartCluster(t, 1), freeAddr(t), patient(t)
	log := startNginx(t, addr, fmt.Sprintf("server { listen %s http2; location / { grpc_pass %s; } }", addr, cluster.Addrs()[0]))
	c := cluster.Connect(client.Config{Addresses: []string{addr}})

	// Two receives wait on the first stream, while 26 MB take many more.
	abandoned, abandon := context.WithCancel(ctx)
	received := make(chan error)
	for _, ctx := range []context.Context{abandoned, ctx} {
		go func() {
			reply, err := client.Call(ctx, c, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "late", Claiming: &commands.Claiming{Wait: durationpb.New(time.Minute)}})
			if err == nil && len(reply.Deliveries) != 1 {
				err = errors.New("no delivery")
			}
			received <- err
		}()
	}
	check(t, enqueueTogether(ctx, c, 200, 1))
	check(t, enqueueTogether(ctx, c, 6, 10))
	expectReady(t, c, 260)
	if complaints, _ := os.ReadFile(log); len(complaints) > 0 {
		t.Fatalf("nginx complains: %s", complaints)
	}
	abandon()
	if err := <-received; !errors.Is(err, context.Canceled) {
		t.Fatalf("the cancelled receive gave %v", err)
	}

	if err := enqueue(ctx, c, 12); !errors.Is(err, commands.BudgetExceeded) || errors.Is(err, commands.UnknownWriteOutcome) || !strings.Contains(err.Error(), "client_max_body_size") {
		t.Fatalf("a commit of 1.2 MB gave %v", err)
	}
	_, err := c.Commit(ctx, "", client.NewQueue[int](c, "late").Enqueue(1))
	check(t, errors.Join(err, <-received))
	expectReady(t, c, 260)
}

func TestTheShippedProxyConfiguration(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 3, func(c *server.Config) {
		c.GRPC, c.HTTP, c.Advertise, c.TLSNames = "0.0.0.0:0", "0.0.0.0:0", "127.0.0.1", []string{"keyload"}
	})
	dir, grpcAddr, httpAddr, ctx := cluster.Nodes[0].SecretsDir(), freeAddr(t), freeAddr(t), patient(t)
	writeProxyCertificate(t, dir)
	local := []string{"/etc/nginx/keyload", dir, "8400", grpcAddr, "8401", httpAddr}
	for i, node := range cluster.Nodes {
		local = append(local, fmt.Sprintf("db%d:7400", i+1), node.GRPCAddr(), fmt.Sprintf("db%d:7401", i+1), node.HTTPAddr())
	}
	shipped, err := os.ReadFile("nginx.conf")
	check(t, err)
	startNginx(t, httpAddr, strings.NewReplacer(local...).Replace(string(shipped)))

	web := &http.Transport{TLSClientConfig: cluster.Nodes[0].ClientTLS()}
	defer web.CloseIdleConnections()
	// The receive ends at once only on the node that got its cancellation.
	soon, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, message := range []string{
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"keyload_receive_queue","arguments":{"queue":"none","wait":"60s"}}}`,
	} {
		request, err := http.NewRequestWithContext(soon, http.MethodPost, "https://"+httpAddr+"/mcp", strings.NewReader(message))
		check(t, err)
		request.Header = http.Header{
			"Authorization": {"Bearer " + cluster.AdminKey()}, "Mcp-Session-Id": {"agent"},
			"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		}
		response, err := web.RoundTrip(request)
		check(t, err)
		body, err := io.ReadAll(response.Body)
		if check(t, errors.Join(err, response.Body.Close())); response.StatusCode >= 300 {
			t.Fatalf("%s: %s", response.Status, body)
		}
	}

	c := cluster.Connect(client.Config{Addresses: []string{grpcAddr}, StayPut: true})
	check(t, enqueue(ctx, c, 70))
	cluster.Stop(cluster.Leader())
	check(t, enqueueTogether(ctx, c, 10, 3))

	message := fmt.Sprintf(`{"enqueue":{"queue":"jobs","data":%q}}`, strings.Repeat("x", 900_000))
	_, err = localcluster.Fetch(ctx, web, "https://"+httpAddr+"/v1/commit", cluster.AdminKey(), []byte(`{"command_id":"c","mutations":[`+message+","+message+"]}"))
	check(t, err)
	expectReady(t, c, 102)
}

func writeProxyCertificate(t *testing.T, dir string) {
	authority, err := secrets.Load(dir)
	check(t, err)
	config, err := authority.ServerTLS("127.0.0.1")
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(config.Certificates[0].PrivateKey)
	check(t, err)
	for name, block := range map[string]*pem.Block{"proxy.pem": {Type: "CERTIFICATE", Bytes: config.Certificates[0].Certificate[0]}, "proxy.key": {Type: "PRIVATE KEY", Bytes: key}} {
		check(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600))
	}
}
