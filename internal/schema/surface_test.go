package schema_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/optionspb"
	"github.com/keyload/keyload/internal/schema"
)

// surface lists, a line each, the operations, fields and values that claim to be in a version.
func surface(version uint32) []string {
	var lines []string
	var add func(protoreflect.MessageDescriptor)
	add = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if schema.Since(field) > version {
				continue
			}
			rule, kind := schema.RuleOf(field), field.Kind().String()
			if field.Message() != nil {
				kind = string(field.Message().Name())
			}
			switch {
			case field.IsList():
				kind = "repeated " + kind
			case field.HasOptionalKeyword():
				kind = "optional " + kind
			case rule.GetEmbed():
				kind = "embedded " + kind
			}
			lines = append(lines, fmt.Sprintf("%s.%s = %d, %s", message.Name(), field.Name(), field.Number(), kind))
			for _, value := range rule.GetOneOf() {
				if !slices.ContainsFunc(rule.GetNewValues(), func(v *optionspb.NewValue) bool { return v.Value == value && v.Since > version }) {
					lines = append(lines, fmt.Sprintf("%s.%s takes %q", message.Name(), field.Name(), value))
				}
			}
			if field.Message() != nil && field.Message().ParentFile().Package() == "keyload.v1" {
				add(field.Message())
			}
		}
	}
	for _, op := range commands.Operations() {
		if op.Since > version {
			continue
		}
		lines = append(lines, fmt.Sprintf("%s = %d, %s %s(%s) %s", op.Name, op.Number, op.Kind, op.Method.Name(), op.Method.Input().Name(), op.Method.Output().Name()))
		add(op.Method.Input())
		if op.Kind != commands.KindCluster { // Those replies describe nodes, and no replica decides them.
			add(op.Method.Output())
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// The files never change. A release that raises the version adds its own.
func TestReleasedVersionsKeepTheirSurface(t *testing.T) {
	paths, _ := filepath.Glob("testdata/version-*.txt")
	if len(paths) == 0 {
		t.Fatal("no version is pinned")
	}
	for _, path := range paths {
		var version uint32
		_, _ = fmt.Sscanf(filepath.Base(path), "version-%d.txt", &version)
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		released, claimed := strings.Split(strings.TrimSpace(string(content)), "\n"), surface(version)
		for _, line := range claimed {
			if !slices.Contains(released, line) {
				t.Errorf("version %d did not have this; say in its options since which it is there: %s", version, line)
			}
		}
		for _, line := range released {
			if !slices.Contains(claimed, line) {
				t.Errorf("version %d had this, and its programs and logs still use it: %s", version, line)
			}
		}
	}
}
