package openapi_test

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/keyload/keyload/api/internal/openapi"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../../docs/reference.md"
	if *update {
		check(t, os.WriteFile(path, []byte(openapi.Reference()), 0o644))
	}
	page, err := os.ReadFile(path)
	check(t, err)
	if string(page) != openapi.Reference() {
		t.Fatal("docs/reference.md is stale; run: go test ./api/internal/openapi -update")
	}
}

func TestReferenceIsWhole(t *testing.T) {
	page, anchors := openapi.Reference(), map[string]int{}
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		anchors[strings.NewReplacer("/", "", " ", "-").Replace(strings.ToLower(heading[1]))]++
	}
	for _, link := range regexp.MustCompile(`\]\(#(.*?)\)`).FindAllStringSubmatch(page, -1) {
		if anchors[link[1]] != 1 {
			t.Errorf("%d headings answer the link to #%s", anchors[link[1]], link[1])
		}
	}
	if row := regexp.MustCompile(`.*\| (yes|no) \|  \|`).FindString(page); row != "" {
		t.Errorf("an error has no meaning: %s", row)
	}
}
