package http

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
)

// linger is how long the rest of a refused body is thrown away, so that a client that sends all of
// it before it reads gets its answer rather than a reset.
const linger = 2 * time.Second

// These are shared by all replies, and never changed.
var (
	jsonType    = []string{"application/json"}
	problemType = []string{"application/problem+json"}
	noSniff     = []string{"nosniff"}
)

// exchange is the ResponseWriter of one request. It counts the body, and each write while it lasts,
// in the connection's account, and gives up on a client that stalls.
type exchange struct {
	http.ResponseWriter
	*connection
	stall time.Duration
	held  int
}

func (s *Server) exchange(w http.ResponseWriter, r *http.Request) *exchange {
	conn := r.Context().Value(connectionKey{}).(*connection)
	w.Header()["X-Content-Type-Options"] = noSniff
	return &exchange{ResponseWriter: w, connection: conn, stall: s.service.Limits().Stall}
}

func (e *exchange) Write(p []byte) (int, error) {
	e.account.Add(len(p))
	defer e.account.Release(len(p))
	_ = e.conn.SetWriteDeadline(time.Now().Add(e.stall)) // It fails only if the write will.
	return e.ResponseWriter.Write(p)
}

// Unwrap is for http.ResponseController.
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e *exchange) hold(n int) bool {
	// INVARIANT(bodies-are-bounded): A body is read only if it fits the memory budget.
	if !e.account.Fits(n) {
		return false
	}
	e.account.Add(n)
	e.held += n
	return true
}

func (e *exchange) release() {
	e.account.Release(e.held)
	e.held = 0
}

func (e *exchange) readBody(r *http.Request) ([]byte, error) {
	switch {
	case r.ContentLength > commands.MaxMessageBytes:
		return nil, api.TooLarge()
	case r.ContentLength < 0:
		return e.readChunks(r.Body)
	case !e.hold(int(r.ContentLength)):
		return nil, api.Busy()
	}
	body := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, body); err != nil {
		return nil, cutShort()
	}
	return body, nil
}

// readChunks reads a body of unknown length, in pieces that double.
func (e *exchange) readChunks(body io.Reader) ([]byte, error) {
	var pieces [][]byte
	for total := 0; total <= commands.MaxMessageBytes; {
		size := min(max(total, 4<<10), commands.MaxMessageBytes+1-total)
		if !e.hold(size) {
			return nil, api.Busy()
		}
		piece := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		n, err := piece.ReadFrom(io.LimitReader(body, int64(size)))
		if err != nil {
			return nil, cutShort()
		}
		if pieces, total = append(pieces, piece.Bytes()), total+int(n); int(n) < size {
			return bytes.Join(pieces, nil), nil
		}
	}
	return nil, api.TooLarge()
}

func cutShort() error {
	return commands.Unavailable.Errorf("the request's body stalled or broke off, and nothing was done; send it again")
}

// refuse answers a request whose body may be unread.
func (e *exchange) refuse(r *http.Request, err error) {
	e.release()
	if r.ContentLength == 0 {
		WriteProblem(e, err)
		return
	}
	e.Header().Set("Connection", "close")
	control := http.NewResponseController(e)
	_ = control.EnableFullDuplex() // Otherwise net/http waits for the body first.
	WriteProblem(e, err)
	_ = control.Flush()
	_ = e.conn.SetReadDeadline(time.Now().Add(linger))
	_, _ = io.CopyN(io.Discard, r.Body, 8*commands.MaxMessageBytes)
}

// WriteProblem answers with an error of package api.
func WriteProblem(w http.ResponseWriter, err error) {
	problem := commands.AsProblem(err)
	switch commands.Code(problem.Code) {
	case commands.Unauthenticated:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case commands.Unavailable:
		w.Header().Set("Retry-After", "1")
	}
	_ = writeWhole(w, int(problem.Status), problemType, commands.AppendJSON(nil, problem))
}

// writeWhole fails if the caller is gone, or has stalled.
func writeWhole(w http.ResponseWriter, status int, contentType []string, body []byte) error {
	header := w.Header()
	header["Content-Type"] = contentType
	header["Content-Length"] = []string{strconv.Itoa(len(body))}
	w.WriteHeader(status)
	_, err := w.Write(body)
	return err
}
