package server_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/keyloadtest"
	"github.com/keyload/keyload/server"
)

const everywhere = "0.0.0.0:0"

func TestPortsOffLoopbackSpeakTLS(t *testing.T) {
	node := start(t, server.Config{Data: t.TempDir(), GRPC: everywhere, HTTP: everywhere, Advertise: "localhost"})
	admin := connect(t, node)
	for _, d := range transports {
		same(t, "the advertised address", admin.via(d).ok("cluster/status", "").get("members.0.grpc"), node.GRPCAddr())
	}
	for _, address := range []string{node.GRPCAddr(), node.HTTPAddr()} {
		same(t, "the host of "+address, strings.HasPrefix(address, "localhost:"), true)
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(node.SecretsDir(), "ca.pem"))))
		for name, valid := range map[string]bool{"localhost": true, "elsewhere.example": false} {
			conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: trusted, ServerName: name, NextProtos: []string{"h2", "http/1.1"}})
			if same(t, "the certificate is valid for "+name, err == nil, valid); err == nil {
				_ = conn.Close()
			}
		}
	}
	plain := fromResponse(admin.http.Get("http://" + node.HTTPAddr() + "/healthz"))
	same(t, "a plaintext request is refused", plain.code != "", true)
}

func TestPlaintextIsForThoseWhoAsk(t *testing.T) {
	node := start(t, server.Config{Data: t.TempDir(), GRPC: everywhere, HTTP: everywhere, Advertise: "127.0.0.1", Plaintext: true})
	same(t, "the URL", node.URL(), "http://"+node.HTTPAddr())
	for _, d := range transports {
		connect(t, node).via(d).ok("cluster/status", "")
	}
}

func TestACertificateIsReplacedUnderLoad(t *testing.T) {
	dir := t.TempDir()
	same(t, "secrets", secrets.Init(dir), nil)
	authority, certFile, keyFile := must(secrets.Load(dir)), filepath.Join(dir, "own.pem"), filepath.Join(dir, "own.key")
	write := func(file, kind string, der []byte) {
		same(t, "writing", os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600), nil)
	}
	issue := func(name string, between func()) {
		cert := must(authority.ServerTLS("127.0.0.1", name)).Certificates[0]
		write(certFile, "CERTIFICATE", cert.Certificate[0])
		between()
		write(keyFile, "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(cert.PrivateKey)))
	}
	issue("old.example", func() {})
	node := start(t, server.Config{Data: t.TempDir(), Secrets: dir, TLSCert: certFile, TLSKey: keyFile})
	serves := func(name string) {
		for _, address := range []string{node.GRPCAddr(), node.HTTPAddr()} {
			conn := must(tls.Dial("tcp", address, &tls.Config{RootCAs: authority.Roots(), NextProtos: []string{"h2", "http/1.1"}}))
			same(t, "the certificate", conn.ConnectionState().PeerCertificates[0].DNSNames[0], name)
			_ = conn.Close()
		}
	}

	follow := connect(t, node).open("events/follow", "")
	defer follow.close()
	same(t, "the first page", follow.next().kind, "page")
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	for _, d := range transports {
		load.Go(func() {
			for ctx.Err() == nil {
				fresh := connect(t, node).via(d)
				same(t, "a commit on a new connection", fresh.call("commit", mutations(enqueue("", "1"))).code, "")
				fresh.http.CloseIdleConnections()
				_ = fresh.conn.Close()
			}
		})
	}
	for _, names := range [][2]string{{"old.example", "new.example"}, {"new.example", "newer.example"}} {
		issue(names[1], func() { serves(names[0]) })
		serves(names[1])
		time.Sleep(20 * time.Millisecond)
	}
	stop()
	load.Wait()
	connect(t, node).commit(appendTo("o1", "e1", "1"))
	same(t, "the stream from before", follow.next().get("events.*.id"), "e1")
}

func TestANodeWithOtherSecretsCannotJoin(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 1)
	member, other := cluster.Nodes[0], t.TempDir()
	same(t, "secrets", secrets.Init(other), nil)
	config := server.Config{Name: "n2", Data: t.TempDir(), Secrets: other, Peers: []string{member.RaftAddr()}}
	stranger := launch(t, config)

	// Its identity gets no byte from the Raft port, even if it does not check the member's.
	identity := must(secrets.Load(other)).PeerTLS()
	identity.VerifyConnection = nil
	raw := must(net.Dial("tcp", member.RaftAddr()))
	defer raw.Close()
	_ = raw.SetDeadline(time.Now().Add(patience))
	if _, err := tls.Client(raw, identity).Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "bad certificate") {
		t.Errorf("the handshake ended in %v, want the certificate refused", err)
	}

	// A node with the right secrets, started later, is in while the stranger is still out.
	config.Name, config.Data, config.Secrets = "n3", t.TempDir(), member.SecretsDir()
	admin := connect(t, start(t, config))
	same(t, "the members", admin.ok("cluster/status", "").get("members.*.name"), "n1 n3")
	outside := connect(t, stranger)
	same(t, "the stranger's readiness", outside.send(http.MethodGet, "/readyz", nil).code, "Unavailable")
	same(t, "the stranger's key", admin.as(outside.key).call("cluster/status", "").code, "Unauthenticated")
}
