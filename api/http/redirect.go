package http

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// Redirect sends each request to an escaped path of this port, with its query. The address is relative,
// so that it holds behind a proxy that serves the port under a prefix.
func Redirect(target string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		depth := strings.Count(r.URL.ResolveReference(&url.URL{Path: "."}).EscapedPath(), "/") - 1
		// Starting with a dot, it cannot be taken for another host or scheme.
		location := cmp.Or(strings.Repeat("../", max(depth, 0)), "./") + strings.TrimPrefix(target, "/")
		if r.URL.RawQuery != "" {
			location += "?" + r.URL.RawQuery
		}
		w.Header().Set("Location", location)
		w.WriteHeader(http.StatusTemporaryRedirect)
	})
}

// redirectUnclean takes over from the mux its redirect of a path with a doubled slash or a dot segment.
func redirectUnclean(mux http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given := r.URL.EscapedPath()
		clean := path.Clean(given)
		if clean != "/" && strings.HasSuffix(given, "/") {
			clean += "/"
		}
		if clean == given || !strings.HasPrefix(given, "/") {
			mux.ServeHTTP(w, r)
		} else {
			Redirect(clean).ServeHTTP(w, r)
		}
	})
}
