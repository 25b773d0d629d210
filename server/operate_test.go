package server_test

import (
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

func TestClusterPermissions(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	admin := connect(t, cluster.Nodes[0])
	admin.ok("commit", `"tenant":"shop",`+mutations(enqueue("m", marked)))
	for grants, may := range map[string]struct{ backUp, monitor bool }{
		"cluster * backup":            {backUp: true},
		"cluster * monitor":           {monitor: true},
		"cluster * monitor backup":    {true, true},
		strings.Join(allBut(""), ","): {},
	} {
		key, _ := admin.principal("job", strings.Split(grants, ",")...)
		job := admin.as(key)
		size, err := cluster.Connect(client.Config{Key: key}).Backup(t.Context(), io.Discard)
		same(t, "a backup with "+grants, size > 0 && err == nil, may.backUp)
		same(t, "its refusal", commands.AsProblem(err).GetCode() == "PermissionDenied", !may.backUp)
		metrics := job.send(http.MethodGet, "/metrics", nil).body
		same(t, "names in the metrics with "+grants, strings.Contains(metrics, `tenant="shop"`), may.monitor)
		same(t, "the runtime's metrics", strings.Contains(metrics, "\ngo_goroutines ") && strings.Contains(metrics, "\nprocess_start_time_seconds "), true)
		same(t, "another tenant's data", job.call("queues/list", `"tenant":"shop","queue":"jobs","state":"ready"`).code, "PermissionDenied")
		same(t, "an admin's operation", job.call("cluster/verify", "").code, "PermissionDenied")
	}
	for _, grant := range []string{
		`"kind":"cluster","resource":"*","permissions":["read"]`, `"kind":"set","resource":"*","permissions":["backup"]`,
		`"kind":"cluster","resource":"shop","permissions":["backup"]`, `"kind":"cluster","resource":"*","database":"d","permissions":["backup"]`,
	} {
		same(t, grant, admin.call("principals/put", `"name":"job","grants":[{`+grant+`}]`).code, "Validation")
	}
}

func TestOnlyListedOriginsPassCORS(t *testing.T) {
	const app = "https://app.example.com"
	listing := connect(t, start(t, server.Config{Data: t.TempDir(), CORSOrigins: []string{"https://App.example.com:443/"}}))
	byDefault := connect(t, start(t, server.Config{Data: t.TempDir()}))
	for _, c := range []struct {
		node                 user
		method, path, origin string
		allowed              string
		status               int
	}{
		{listing, "OPTIONS", "/v1/cluster/status", app, app, 204},
		{listing, "POST", "/v1/cluster/status", app, app, 200},
		{listing, "POST", "/v1/nothing", app, app, 404},
		{listing, "POST", "/mcp", app, app, 200},
		{listing, "OPTIONS", "/v1/cluster/status", app + ".example.net", "", 204},
		{listing, "POST", "/mcp", "http://app.example.com", "", 403},
		{byDefault, "OPTIONS", "/v1/cluster/status", app, "", 401},
		{byDefault, "POST", "/v1/cluster/status", app, "", 200},
	} {
		body := map[string]string{"/mcp": `{"jsonrpc":"2.0","id":1,"method":"ping"}`}[c.path]
		request := must(http.NewRequestWithContext(t.Context(), c.method, c.node.node.URL()+c.path, strings.NewReader(body)))
		request.Header = http.Header{"Origin": {c.origin}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		if c.method == http.MethodOptions {
			request.Header.Set("Access-Control-Request-Method", "POST")
			request.Header.Set("Access-Control-Request-Headers", "authorization,content-type")
		} else {
			request.Header.Set("Authorization", "Bearer "+c.node.key)
		}
		response := must(c.node.http.Do(request))
		_ = response.Body.Close()
		what := c.method + " " + c.path + " from " + c.origin
		same(t, what, response.StatusCode, c.status)
		same(t, "the origin allowed for "+what, response.Header.Get("Access-Control-Allow-Origin"), c.allowed)
	}
	for _, origin := range []string{"*", "null", "app.example.com", "https://*.example.com", app + "/console", "https://user@app.example.com"} {
		_, err := server.Start(server.Config{Data: t.TempDir(), GRPC: anyPort, HTTP: anyPort, Raft: anyPort, CORSOrigins: []string{origin}})
		same(t, "the refusal of "+origin, err != nil && strings.Contains(err.Error(), "is not an origin"), true)
	}
}

func TestTheCertificateHasFurtherNames(t *testing.T) {
	node := start(t, server.Config{Data: t.TempDir(), GRPC: everywhere, HTTP: everywhere, Advertise: "localhost", TLSNames: []string{"keyload.shop.svc", "10.1.2.3"}})
	for _, address := range []string{node.GRPCAddr(), node.HTTPAddr()} {
		for name, valid := range map[string]bool{"localhost": true, "keyload.shop.svc": true, "10.1.2.3": true, "keyload": false} {
			conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: node.ClientTLS().RootCAs, ServerName: name, NextProtos: []string{"h2", "http/1.1"}})
			if same(t, "the certificate is valid for "+name, err == nil, valid); err == nil {
				_ = conn.Close()
			}
		}
	}
}
