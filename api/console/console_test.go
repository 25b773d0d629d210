package console_test

import (
	"io"
	"net/http"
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

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
