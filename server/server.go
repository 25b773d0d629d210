// Package server puts a keyload node together. It can be embedded: it never exits, and sets no
// process-wide state.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/api/console"
	grpcapi "github.com/keyload/keyload/api/grpc"
	httpapi "github.com/keyload/keyload/api/http"
	"github.com/keyload/keyload/api/mcp"
	"github.com/keyload/keyload/archive"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode"
)

const (
	// handOver is how long a leader that is closing tries to find a successor.
	handOver = 2 * time.Second
	// grace is how long Close waits for requests in flight.
	grace = 5 * time.Second
)

// ErrClosed is what WaitReady returns for a node that was closed first.
var ErrClosed = errors.New("the node was closed")

// Server is one running node.
type Server struct {
	cfg     Config
	shares  shares
	ports   ports
	origins []string
	secrets *secrets.Secrets
	machine *fsm.Machine
	node    *raftnode.Node
	service *api.Service
	grpc    *grpc.Server
	http    *httpapi.Server
	// archiver is nil without an archive.
	archiver *archive.Archiver

	// lifetime ends when the node fails or is closed, and its cause says which.
	lifetime context.Context
	stop     context.CancelCauseFunc
	running  sync.WaitGroup
	close    func() error
	planning sync.Mutex // Held for a round of chores.
}

// Start listens and serves, without waiting for a cluster to form: see WaitReady. If it fails for
// a bad setting, a taken port or a folder that it cannot use, it has changed nothing.
func Start(cfg Config) (*Server, error) {
	s := &Server{cfg: cfg.withDefaults(), shares: divide(cfg.MemoryBytes, descriptorLimit())}
	s.cfg.Limits.HeldBytes = cmp.Or(s.cfg.Limits.HeldBytes, s.shares.heldBytes)
	if err := s.open(); err != nil {
		s.ports.close()
		return nil, err
	}
	s.service = api.New(s.node, s.machine, s.cfg.Limits, s.cfg.Logger)
	s.grpc = grpcapi.New(s.service, s.ports.grpc.tls)
	s.http = httpapi.New(s.service, s.ports.http.tls, s.cfg.Version, s.cfg.Logger)
	s.http.AllowOrigins(s.origins)
	s.mount()

	s.lifetime, s.stop = context.WithCancelCause(context.Background())
	s.close = sync.OnceValue(s.shutDown)
	s.running.Go(func() { s.stop(fmt.Errorf("serve gRPC: %w", s.grpc.Serve(s.ports.grpc.listener))) })
	s.running.Go(func() { s.stop(fmt.Errorf("serve HTTP: %w", s.http.Serve(s.ports.http.listener))) })
	s.running.Go(s.watchNode)
	s.running.Go(s.doChores)
	s.running.Go(s.doTimedChores)
	s.running.Go(s.announce)
	if s.archiver != nil {
		s.running.Go(func() { s.archiver.Run(s.node) })
	}
	return s, nil
}

// open does what can fail, and touches the disk last.
func (s *Server) open() (err error) {
	if err = s.ports.listen(s.cfg, s.shares); err != nil {
		return err
	}
	// A member must have a name by which it can be removed.
	if err := commands.OpRemoveMember.Check(&commands.RemoveMemberRequest{Name: s.cfg.Name}); err != nil {
		return fmt.Errorf("the node's %s; give another with --name", commands.AsProblem(err).Detail)
	}
	for _, text := range s.cfg.CORSOrigins {
		origin, err := httpapi.ParseOrigin(text)
		if err != nil {
			return fmt.Errorf("--cors-origins: %w", err)
		}
		s.origins = append(s.origins, origin)
	}
	if s.archiver, err = archive.New(s.cfg.Archive, s.cfg.Data, s.cfg.Logger); err != nil {
		return err
	}
	ownTLS, err := s.cfg.ownTLS()
	if err != nil {
		return err
	}
	if s.secrets, err = s.cfg.loadSecrets(); err != nil {
		return err
	}
	if err = s.ports.secure(s.cfg, ownTLS, s.secrets); err != nil {
		return err
	}
	s.node, err = raftnode.Open(raftnode.Config{
		Name: s.cfg.Name, Dir: s.cfg.Data, Peers: s.cfg.Peers, Secrets: s.secrets,
		Listener: s.ports.raft.listener, Advertise: s.RaftAddr(), GRPC: s.GRPCAddr(), HTTP: s.HTTPAddr(),
		Release: s.cfg.Version, MaxVersion: fsm.Version, Skip: s.cfg.Skip, Archives: s.archiver != nil,
		Logger: s.cfg.Logger, MinFreeBytes: s.cfg.MinFreeBytes, Store: store.Options{MemoryBytes: s.shares.storeBytes},
	}, func(st *store.Store) raftnode.Machine {
		s.machine = fsm.New(st)
		return s.machine
	})
	return err
}

// mount adds the routes of the HTTP port that other packages serve.
func (s *Server) mount() {
	s.http.Handle("/mcp", mcp.Handler(s.service, s.cfg.Version), mcp.RefuseForeignOrigin(s.origins))
	s.http.HandlePublic("GET "+console.Path, console.Handler())
	s.http.HandlePublic("GET /{$}", httpapi.Redirect(console.Path))
}

func (s *Server) watchNode() {
	select {
	case <-s.node.Done():
		s.stop(s.node.Err())
	case <-s.lifetime.Done():
	}
	if s.Err() != nil {
		s.service.Drain()
	}
}

func (s *Server) announce() {
	log := s.cfg.Logger.With("name", s.cfg.Name, "grpc", s.GRPCAddr(), "http", s.URL(), "raft", s.RaftAddr())
	slow := time.AfterFunc(5*time.Second, func() {
		log.Warn("the node is not ready yet: a new cluster needs all its peers up, and an old one a majority", "peers", s.cfg.Peers)
	})
	defer slow.Stop()
	if s.WaitReady(s.lifetime) == nil {
		log.Info("ready", "data", s.cfg.Data, "secrets", s.SecretsDir(), "max_connections", s.shares.clientConnections)
	}
}

// WaitReady returns once the node votes and can serve, or with the reason why it stopped.
func (s *Server) WaitReady(ctx context.Context) error {
	for ticks := time.Tick(5 * time.Millisecond); !s.service.Ready(); {
		select {
		case <-ticks:
		case <-s.lifetime.Done():
			return context.Cause(s.lifetime)
		case <-ctx.Done():
			return fmt.Errorf("wait for node %s to be ready: %w", s.cfg.Name, ctx.Err())
		}
	}
	return nil
}

// Close hands over leadership, ends open streams, finishes requests in flight and stops. It may be
// called again.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.stop(ErrClosed)
	if s.node.IsLeader() && s.Err() == nil {
		ctx, cancel := context.WithTimeout(context.Background(), handOver)
		_ = s.node.Transfer(ctx, "") // If it fails, the others hold an election.
		cancel()
	}
	s.service.Drain()

	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	var ports sync.WaitGroup
	ports.Go(func() { s.http.Shutdown(ctx) })
	ports.Go(s.grpc.GracefulStop)
	go func() {
		ports.Wait()
		cancel()
	}()
	<-ctx.Done()
	if s.archiver != nil { // A leader without a successor has nobody to send the last entries.
		s.archiver.Flush(s.node, grace)
	}
	// Closing the node first fails whatever a handler still waits for, so that Stop returns.
	err := s.node.Close()
	s.grpc.Stop()
	ports.Wait()
	s.running.Wait()
	return err
}

// Done is closed when the node has failed or is being closed. Call Close in either case.
func (s *Server) Done() <-chan struct{} { return s.lifetime.Done() }

// Err says why the node failed, and how to mend it. It is nil otherwise.
func (s *Server) Err() error {
	if err := context.Cause(s.lifetime); !errors.Is(err, ErrClosed) {
		return err
	}
	return nil
}

// IsLeader reports whether this node believes that it leads.
func (s *Server) IsLeader() bool { return s.node.IsLeader() }

// GRPCAddr is the host:port at which gRPC clients reach the node.
func (s *Server) GRPCAddr() string { return s.ports.grpc.advertised }

// HTTPAddr is the host:port at which HTTP clients reach the node.
func (s *Server) HTTPAddr() string { return s.ports.http.advertised }

// RaftAddr is the host:port at which other members reach the node.
func (s *Server) RaftAddr() string { return s.ports.raft.advertised }

// URL is HTTPAddr with its scheme, such as http://127.0.0.1:7401.
func (s *Server) URL() string {
	if s.ports.http.tls != nil {
		return "https://" + s.HTTPAddr()
	}
	return "http://" + s.HTTPAddr()
}

// AdminKey is the key in the node's secrets folder.
func (s *Server) AdminKey() string { return s.secrets.AdminKey }

// SecretsDir is the folder that holds admin.key and ca.pem.
func (s *Server) SecretsDir() string { return s.cfg.secretsDir() }

// ClientTLS returns settings that trust the cluster's authority, or nil if gRPC is plaintext.
func (s *Server) ClientTLS() *tls.Config {
	if s.ports.grpc.tls == nil {
		return nil
	}
	return &tls.Config{RootCAs: s.secrets.Roots()}
}
