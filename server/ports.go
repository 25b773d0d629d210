package server

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/keyload/keyload/internal/connlimit"
	"github.com/keyload/keyload/internal/secrets"
)

type ports struct{ grpc, http, raft port }

type port struct {
	listener   net.Listener
	advertised string
	tls        *tls.Config // Of a client port; nil for plaintext.
}

func (ps *ports) listen(cfg Config, s shares) error {
	ps.raft.listener = cfg.RaftListener
	if !isHost(cfg.Advertise) {
		return fmt.Errorf("the name to advertise, %q, must be a host name or an IP address, without a port", cfg.Advertise)
	}
	for _, name := range cfg.TLSNames {
		if !isHost(name) {
			return fmt.Errorf("%q, of --tls-names, must be a host name or an IP address, without a port or a space", name)
		}
	}
	if err := ps.grpc.listen("gRPC", cfg.GRPC, cfg.Advertise, s.clientConnections); err != nil {
		return err
	}
	if err := ps.http.listen("HTTP", cfg.HTTP, cfg.Advertise, s.clientConnections); err != nil {
		return err
	}
	return ps.raft.listen("Raft", cfg.Raft, cfg.Advertise, s.raftConnections)
}

func isHost(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil || !strings.ContainsAny(name, ":/[] ")
}

func (p *port) listen(protocol, address, advertise string, connections int) (err error) {
	if p.listener != nil {
		address = p.listener.Addr().String()
	} else if p.listener, err = net.Listen("tcp", address); err != nil {
		return fmt.Errorf("listen for %s: %w; stop what uses the port, or give another host:port with --%s", protocol, err, strings.ToLower(protocol))
	}
	p.listener = connlimit.Listener(p.listener, connections)
	host, _, _ := net.SplitHostPort(address)
	if ip, _ := netip.ParseAddr(host); advertise == "" && (host == "" || ip.IsUnspecified()) {
		if host, err = os.Hostname(); err != nil {
			return fmt.Errorf("find this machine's name: %w; give one with --advertise", err)
		}
	}
	_, number, _ := net.SplitHostPort(p.listener.Addr().String())
	p.advertised = net.JoinHostPort(cmp.Or(advertise, host), number)
	return nil
}

// secure decides what each client port speaks.
func (ps *ports) secure(cfg Config, own *tls.Config, cluster *secrets.Secrets) (err error) {
	for _, p := range []*port{&ps.grpc, &ps.http} {
		bound := p.listener.Addr().(*net.TCPAddr).IP
		// INVARIANT(tls-off-loopback): Unless told that a proxy does it, a port that other machines
		// can reach speaks TLS.
		if p.tls = own; own != nil || cfg.Plaintext || bound.IsLoopback() {
			continue
		}
		host, _, _ := net.SplitHostPort(p.advertised)
		hosts := []string{host, bound.String()}
		if bound.IsUnspecified() {
			hosts = []string{host, "localhost", "127.0.0.1", "::1"}
		}
		if p.tls, err = cluster.ServerTLS(append(hosts, cfg.TLSNames...)...); err != nil {
			return err
		}
	}
	return nil
}

func (ps *ports) close() {
	for _, p := range []port{ps.grpc, ps.http, ps.raft} {
		if p.listener != nil {
			_ = p.listener.Close()
		}
	}
}
