// Package fakes3 is an S3 store in memory, on loopback, that a test can make fail.
package fakes3

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/keyload/keyload/internal/watch"
)

// A Fault is how the store treats requests.
type Fault int32

// The faults.
const (
	None       Fault = iota
	Busy             // It answers 503.
	Denies           // It answers 403.
	Hangs            // It does nothing until the fault ends, and then serves the request.
	LosesReply       // It serves the request, and cuts the connection.
	CutsBodies       // Every other object that is read breaks off.
	Flaky            // It answers 500 to two requests of three.
)

// Server has one bucket.
type Server struct {
	http     *httptest.Server
	fault    atomic.Int32
	only     atomic.Pointer[string]
	requests atomic.Uint64
}

// Start also puts credentials into the environment, in place of any real ones, so that no client looks further for some.
func Start() *Server {
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": ""} {
		_ = os.Setenv(name, value) // The names are valid.
	}
	backend := s3mem.New()
	_ = backend.CreateBucket("archive") // There is no other.
	s, store := new(Server), gofakes3.New(backend).Server()
	s.Set(None)
	s.http = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(store, w, r) }))
	s.http.Config.ErrorLog = log.New(io.Discard, "", 0) // It would report each caller that has left.
	s.http.Start()
	return s
}

// URL is that of an archive in the bucket.
func (s *Server) URL(prefix string) string {
	return "s3://archive/" + prefix + "?region=test&endpoint=" + s.http.URL
}

// Set holds until the next call.
func (s *Server) Set(f Fault) { s.SetFor(f, "") }

// SetFor is Set for the requests whose method and path, with a space between, contain some text.
func (s *Server) SetFor(f Fault, text string) {
	s.only.Store(&text)
	s.fault.Store(int32(f))
}

// Close stops the server.
func (s *Server) Close() {
	s.Set(None)
	s.http.Close()
}

func (s *Server) faultFor(r *http.Request) Fault {
	if !strings.Contains(r.Method+" "+r.URL.Path, *s.only.Load()) {
		return None
	}
	return Fault(s.fault.Load())
}

func (s *Server) serve(store http.Handler, w http.ResponseWriter, r *http.Request) {
	for s.faultFor(r) == Hangs {
		if !watch.Sleep(r.Context(), 5*time.Millisecond) {
			return
		}
	}
	switch fault, n := s.faultFor(r), s.requests.Add(1); {
	case fault == Busy:
		w.WriteHeader(http.StatusServiceUnavailable)
	case fault == Denies:
		w.WriteHeader(http.StatusForbidden)
	case fault == Flaky && n%3 != 0:
		w.WriteHeader(http.StatusInternalServerError)
	case fault == LosesReply:
		store.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	case fault == CutsBodies && r.Method == http.MethodGet && n%2 == 0:
		whole := httptest.NewRecorder()
		store.ServeHTTP(whole, r)
		for name, values := range whole.Header() {
			w.Header()[name] = values
		}
		_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	default:
		store.ServeHTTP(w, r)
	}
}
