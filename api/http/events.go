package http

import (
	"io"
	"net/http"

	"github.com/keyload/keyload/api"
)

// stream serves a stream as server-sent events. An item's JSON has no line break, so it is one
// data line.
func (s *Server) stream(w http.ResponseWriter, r *http.Request, call api.Call) {
	opened := false
	err := s.service.Stream(r.Context(), call, func(item api.Item) error {
		// A failed write fails all that follow, and the flush.
		switch item.Kind {
		case api.Opened:
			opened = true
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Accel-Buffering", "no") // For nginx.
			_, _ = w.Write(nil)
		case api.Idle:
			_, _ = io.WriteString(w, ": idle\n\n")
		default:
			_, _ = io.WriteString(w, "event: "+string(item.Kind)+"\ndata: ")
			_, _ = w.Write(item.Body)
			_, _ = io.WriteString(w, "\n\n")
		}
		return http.NewResponseController(w).Flush()
	})
	if err != nil && !opened {
		WriteProblem(w, err)
	}
}
