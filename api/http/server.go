// Package http serves the catalog as POST /v1/<name>, with streams as server-sent events, and the
// node's OpenAPI document, health and metrics.
package http

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/api/internal/membudget"
	"github.com/keyload/keyload/api/internal/openapi"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/connlimit"
	"github.com/keyload/keyload/internal/wire"
)

// Server is a node's HTTP port.
type Server struct {
	service     *api.Service
	tls         *tls.Config
	server      http.Server
	mux         http.ServeMux
	connections sync.Map // net.Conn → *connection
}

// Handler serves a request whose key was accepted, and whose body was read within the node's bounds.
// What it writes is within them too.
type Handler func(w http.ResponseWriter, r *http.Request, caller api.Caller, body []byte)

// New returns a server for the service. With a nil config it speaks plaintext.
func New(service *api.Service, config *tls.Config, version string, log *slog.Logger) *Server {
	s := &Server{service: service, tls: config}
	s.server = http.Server{
		Handler:           redirectUnclean(&s.mux),
		ReadHeaderTimeout: min(api.HeaderTimeout, service.Limits().Stall),
		ReadTimeout:       service.Limits().Stall,
		IdleTimeout:       api.IdleTimeout,
		MaxHeaderBytes:    api.MaxHeaderBytes,
		ConnContext:       s.open,
		ConnState:         s.track,
		ErrorLog:          slog.NewLogLogger(portLog{log.Handler()}, slog.LevelDebug),
	}
	s.Handle("/v1/", s.operation)
	s.Handle("GET /metrics", s.metrics)
	s.Handle("GET /openapi.json", describe(version))
	s.Handle("/", func(w http.ResponseWriter, _ *http.Request, _ api.Caller, _ []byte) {
		WriteProblem(w, commands.NotFound.Errorf("nothing is served at this path; operations are at POST /v1/NAME"))
	})
	s.HandlePublic("GET /healthz", probe(func() bool { return true }))
	s.HandlePublic("GET /readyz", probe(service.Ready))
	return s
}

// Handle adds a route that needs a key. The pattern is that of http.ServeMux. Call it before Serve.
// A guard can refuse a request, with a Problem, before its key is looked at.
func (s *Server) Handle(pattern string, handle Handler, guards ...func(*http.Request) error) {
	s.route(pattern, func(w http.ResponseWriter, r *http.Request) {
		e := s.exchange(w, r)
		defer e.release()
		for _, guard := range guards {
			if err := guard(r); err != nil {
				e.refuse(r, err)
				return
			}
		}
		// INVARIANT(http-needs-a-key): No body is read, and nothing is served, without a key.
		caller, err := s.service.Authenticate(r.Context(), r.Header.Get("Authorization"), e.account)
		var body []byte
		if err == nil {
			body, err = e.readBody(r)
		}
		if err != nil {
			e.refuse(r, err)
			return
		}
		handle(e, r, caller, body)
	})
}

// HandlePublic adds a route that needs no key, and so must show no data.
func (s *Server) HandlePublic(pattern string, handler http.Handler) {
	s.route(pattern, func(w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(s.exchange(w, r), r) })
}

func (s *Server) route(pattern string, handle http.HandlerFunc) {
	s.mux.Handle(pattern, handle)
	// The mux would add a folder's slash by a redirect of its own, which is absolute.
	if folder := pattern[strings.Index(pattern, "/"):]; folder != "/" && strings.HasSuffix(folder, "/") {
		s.mux.Handle(strings.TrimSuffix(pattern, "/"), Redirect(folder))
	}
}

// Serve serves until Shutdown. It speaks HTTP/1.1 only, so that a connection's account
// is one request's.
func (s *Server) Serve(listener net.Listener) error {
	if s.tls != nil {
		listener = tls.NewListener(listener, s.tls)
	}
	return s.server.Serve(listener)
}

// Shutdown waits for requests in flight until ctx ends, and then closes their connections. Drain
// the service first, or it waits for open streams.
func (s *Server) Shutdown(ctx context.Context) {
	if s.server.Shutdown(ctx) != nil {
		_ = s.server.Close()
	}
}

type connectionKey struct{}

type connection struct {
	conn    net.Conn
	account *membudget.Account
}

func (s *Server) open(ctx context.Context, conn net.Conn) context.Context {
	c := &connection{conn, s.service.Memory().Open(func() {
		// The deadline interrupts the handler, which can still tell a stalled sender why.
		_ = conn.SetDeadline(time.Now())
		time.AfterFunc(linger, func() { _ = conn.Close() })
	})}
	s.connections.Store(conn, c)
	return context.WithValue(ctx, connectionKey{}, c)
}

func (s *Server) track(conn net.Conn, state http.ConnState) {
	connlimit.SetIdle(conn, state == http.StateNew || state == http.StateIdle)
	if state == http.StateClosed || state == http.StateHijacked {
		if c, ok := s.connections.LoadAndDelete(conn); ok {
			c.(*connection).account.Close()
		}
	}
}

func (s *Server) operation(w http.ResponseWriter, r *http.Request, caller api.Caller, body []byte) {
	op := commands.ByName(strings.TrimPrefix(r.URL.Path, "/v1/"))
	call := api.Call{Op: op, Caller: caller, Encoding: wire.JSON, Body: body}
	switch {
	case op == nil:
		WriteProblem(w, commands.NotFound.Errorf("no operation has this name; /openapi.json lists them"))
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		problem := commands.Validation.Errorf("%s takes POST, with its request as the JSON body", op.Name)
		problem.Status = http.StatusMethodNotAllowed
		WriteProblem(w, problem)
	case op.Kind == commands.KindStream:
		s.stream(w, r, call)
	default:
		err := s.service.Serve(r.Context(), call, func(reply []byte) error { return writeWhole(w, http.StatusOK, jsonType, reply) })
		if commands.AsProblem(err) != nil {
			WriteProblem(w, err)
		}
	}
}

func (s *Server) metrics(w http.ResponseWriter, r *http.Request, caller api.Caller, _ []byte) {
	promhttp.HandlerFor(s.service.Metrics(r.Context(), caller), promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
}

func describe(version string) Handler {
	build := sync.OnceValues(func() ([]byte, error) { return openapi.Document(version) })
	return func(w http.ResponseWriter, _ *http.Request, _ api.Caller, _ []byte) {
		if document, err := build(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			_ = writeWhole(w, http.StatusOK, jsonType, document)
		}
	}
}

func probe(ok func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if !ok() {
			WriteProblem(w, commands.Unavailable.Errorf("the node is not a voter, has no leader or is shutting down; cluster/status shows which"))
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

// portLog raises panics above the noise of net/http's log, such as each failed handshake.
type portLog struct{ slog.Handler }

func (portLog) Enabled(context.Context, slog.Level) bool { return true }

func (l portLog) Handle(ctx context.Context, record slog.Record) error {
	if strings.HasPrefix(record.Message, "http: panic") || strings.HasPrefix(record.Message, "http: Accept error") {
		record.Level = slog.LevelError
	}
	if !l.Handler.Enabled(ctx, record.Level) {
		return nil
	}
	return l.Handler.Handle(ctx, record)
}
