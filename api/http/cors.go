package http

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/rs/cors"
)

// preflightSeconds is how long a browser may keep a preflight's answer.
const preflightSeconds = 600

// ParseOrigin returns an origin as browsers send it.
func ParseOrigin(text string) (string, error) {
	u, err := url.Parse(strings.ToLower(strings.TrimSpace(text)))
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(text, "*") || strings.TrimSuffix(u.String(), "/") != u.Scheme+"://"+u.Host {
		return "", fmt.Errorf("%q is not an origin; name each in full and without a path, such as https://app.example.com", text)
	}
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(u.Host, defaultPort), nil
}

// AllowOrigins lets pages of these origins call the port, with a key like any caller. Call it before Serve.
func (s *Server) AllowOrigins(origins []string) {
	// INVARIANT(no-origin-by-default): With no list, the library would allow every origin.
	if len(origins) == 0 {
		return
	}
	s.server.Handler = cors.New(cors.Options{
		AllowedOrigins: origins, AllowedMethods: []string{http.MethodGet, http.MethodPost}, AllowedHeaders: []string{"*"},
		ExposedHeaders: []string{"Retry-After", "Mcp-Session-Id"}, MaxAge: preflightSeconds,
	}).Handler(s.server.Handler)
}
