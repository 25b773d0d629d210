package console_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/keyload/keyload/keyloadtest"
)

func get(t *testing.T, url, tag string) (*http.Response, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	request.Header.Set("If-None-Match", tag)
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(t, err)
	return response, string(body)
}

func TestFilesNeedNoKeyAndCarryThePolicy(t *testing.T) {
	url := keyloadtest.StartCluster(t, 1).Nodes[0].URL()
	for _, path := range []string{"/", "/console", "/console/"} {
		response, body := get(t, url+path, "")
		if response.Request.URL.Path != "/console/" || !strings.Contains(body, `<script type="module" src="app.js">`) {
			t.Fatalf("%s leads to %s: %s", path, response.Request.URL, body)
		}
		policy := response.Header.Get("Content-Security-Policy")
		for _, directive := range []string{"default-src 'none';", "script-src 'self';", "style-src 'self';", "connect-src 'self';", "frame-ancestors 'none';", "require-trusted-types-for 'script';"} {
			if !strings.Contains(policy, directive) {
				t.Errorf("the policy %q lacks %q", policy, directive)
			}
		}
	}

	script, _ := get(t, url+"/console/pages/index.js", "")
	if got := script.Header.Get("Content-Type"); got != "text/javascript; charset=utf-8" {
		t.Errorf("a script is served as %q", got)
	}
	for path, want := range map[string]int{
		"pages/index.js": http.StatusNotModified, "app.js": http.StatusOK,
		"pages/": http.StatusNotFound, "..%2Fconsole.go": http.StatusNotFound,
	} {
		if response, _ := get(t, url+"/console/"+path, script.Header.Get("ETag")); response.StatusCode != want {
			t.Errorf("%s: status %d, want %d", path, response.StatusCode, want)
		}
	}
}

func TestRedirectsStayUnderAProxysPrefix(t *testing.T) {
	node, err := url.Parse(keyloadtest.StartCluster(t, 1).Nodes[0].URL())
	check(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/tools/db", httputil.NewSingleHostReverseProxy(node)))
	defer proxy.Close()
	for path, want := range map[string]string{
		"/": "/console/", "/console?a=b": "/console/?a=b", "/console//app.js": "/console/app.js", "/console/pages/../app.js": "/console/app.js",
		"/v1": "/v1/", "/v1//commit": "/v1/commit", "/console///other.example": "/console/other.example",
	} {
		if response, _ := get(t, proxy.URL+"/tools/db"+path, ""); response.Request.URL.String() != proxy.URL+"/tools/db"+want {
			t.Errorf("%s leads to %s", path, response.Request.URL)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
