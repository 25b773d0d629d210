package conn

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/keyload/keyload/commands"
)

// DefaultAddress is where `keyload serve` listens unless told otherwise.
const DefaultAddress = "127.0.0.1:7400"

// Config is the part of client.Config that says how to connect. Its fields are documented there.
type Config struct {
	Addresses []string
	Key       string
	CAFile    string
	TLS       *tls.Config
	Plaintext bool
	StayPut   bool
}

// The windows are fixed, since gRPC pays for sizing them with a ping for each burst of data.
const (
	streamWindow     = 4 << 20
	connectionWindow = 16 << 20
	socketBuffer     = 128 << 10
)

// A dialer makes the connections that a Config describes.
type dialer struct {
	addresses []string
	key       string
	tls       *tls.Config
	plaintext bool
}

func newDialer(config Config) (*dialer, error) {
	d := &dialer{
		key:       strings.TrimSpace(cmp.Or(config.Key, os.Getenv("KEYLOAD_KEY"))),
		tls:       config.TLS.Clone(),
		plaintext: config.Plaintext,
	}
	switch {
	case d.key == "":
		return nil, commands.Unauthenticated.Errorf("no key was given; set KEYLOAD_KEY or Config.Key")
	case strings.ContainsFunc(d.key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, commands.Unauthenticated.Errorf("the key holds characters that no key has; copy it again")
	case config.Plaintext && (config.TLS != nil || config.CAFile != ""), config.TLS != nil && config.CAFile != "":
		return nil, commands.Validation.Errorf("TLS, CAFile and Plaintext exclude each other; give only one")
	}
	addresses := config.Addresses
	if len(addresses) == 0 {
		addresses = strings.Split(cmp.Or(os.Getenv("KEYLOAD_ADDR"), DefaultAddress), ",")
	}
	for _, address := range addresses {
		address = strings.TrimSpace(address)
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.ContainsAny(address, "/@") {
			return nil, commands.Validation.Errorf("the address %q is not host:port, such as %s", address, DefaultAddress)
		}
		d.addresses = append(d.addresses, address)
	}
	if file := cmp.Or(config.CAFile, os.Getenv("KEYLOAD_CA")); file != "" && d.tls == nil && !d.plaintext {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read the certificates to trust: %w", err)
		}
		d.tls = &tls.Config{RootCAs: x509.NewCertPool()}
		if !d.tls.RootCAs.AppendCertsFromPEM(pem) {
			return nil, commands.Validation.Errorf("%s holds no PEM certificate; name the cluster's ca.pem", file)
		}
	}
	return d, nil
}

// INVARIANT(key-never-in-plaintext): Unless the user says so, a key leaves this machine only
// inside TLS, whether the address came from the user or from a node.
func (d *dialer) encrypts(address string) bool {
	return d.tls != nil || !d.plaintext && !isLoopback(address)
}

// INVARIANT(key-only-to-trusted-address): Unless the user says so, an address that only a node has named
// gets the key only once a certificate has shown who listens there. Through a tunnel, the leader's
// port on this machine can belong to any process.
func (d *dialer) trusts(address string) bool {
	return d.plaintext || d.encrypts(address) || slices.Contains(d.addresses, address)
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// dialLoopback does not trust the resolver to keep "localhost" on this machine.
func dialLoopback(ctx context.Context, address string) (net.Conn, error) {
	d := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error {
		if !isLoopback(resolved) {
			return fmt.Errorf("%s is not on loopback, and so needs TLS", resolved)
		}
		return nil
	}}
	return d.DialContext(ctx, "tcp", address)
}

// dial prepares a connection that is used until its first failure, and no longer. So gRPC's
// reconnection, which backs off for up to two minutes, never decides when a node is tried again.
func (d *dialer) dial(address string, tlsProblem *atomic.Pointer[commands.Problem]) (*grpc.ClientConn, error) {
	options := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(commands.MaxMessageBytes)),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithReadBufferSize(socketBuffer),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithDisableRetry(),
	}
	transport := insecure.NewCredentials()
	if d.encrypts(address) {
		transport = tlsErrorRecorder{credentials.NewTLS(d.tls), tlsProblem}
	} else if !d.plaintext {
		options = append(options, grpc.WithContextDialer(dialLoopback))
	}
	// With passthrough, a name is resolved at each dial.
	return grpc.NewClient("passthrough:///"+address, append(options, grpc.WithTransportCredentials(transport))...)
}

// tlsErrorRecorder notes the failures of a handshake that no retry mends, which gRPC reports only as text.
type tlsErrorRecorder struct {
	credentials.TransportCredentials
	tlsProblem *atomic.Pointer[commands.Problem]
}

func (w tlsErrorRecorder) ClientHandshake(ctx context.Context, address string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := w.TransportCredentials.ClientHandshake(ctx, address, raw)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		w.tlsProblem.Store(commands.Unauthenticated.Errorf("%s is not trusted (%v); give the cluster's ca.pem as the CA file, and use the node's advertised name", address, err))
	} else if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		w.tlsProblem.Store(commands.Unauthenticated.Errorf("%s does not speak TLS; on loopback leave out the CA file, and elsewhere ask for plaintext if the network is safe", address))
	}
	return conn, info, err
}
