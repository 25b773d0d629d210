package server_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/keyload/keyload/server"
)

var newFixture = flag.String("fixture", "", "write the fixture of a new format into this folder, such as testdata/format-2")

// fixture is what a cluster answered when its folder and backup were saved.
type fixture struct {
	// Commits has, for each partition, the request and the reply of a success and of a rejection.
	Commits map[string][2][2]string
	Reads   map[string]string
}

// laterFields are those that a reply has gained since the first fixture.
var laterFields = regexp.MustCompile(`,"(died|cause)":"[^"]*"`)

// Each folder in testdata was written by a release, and is never changed. Its secrets guard nothing.
func TestReleasedFormatsKeepOpening(t *testing.T) {
	if *newFixture != "" {
		writeFixture(t, *newFixture)
	}
	dirs := must(filepath.Glob("testdata/format-*"))
	same(t, "there are fixtures", len(dirs) > 0, true)
	for _, dir := range dirs {
		read := func(name string) []byte { return must(os.ReadFile(filepath.Join(dir, name))) }
		var want fixture
		same(t, "the answers", json.Unmarshal(read("answers.json"), &want), nil)
		partitions := map[string]remembered{}
		for name, commits := range want.Commits {
			partitions[name] = remembered{in: `"partition":"` + name + `",`, receipt: commits[0], rejection: commits[1]}
		}
		for name, unpack := range map[string]func(data string) error{
			"folder": func(data string) error {
				archive := read("folder.zip")
				return os.CopyFS(data, must(zip.NewReader(bytes.NewReader(archive), int64(len(archive)))))
			},
			"backup": func(data string) error {
				_, err := server.Restore(bytes.NewReader(read("cut.backup")), data)
				return err
			},
		} {
			t.Run(filepath.Base(dir)+"/"+name, func(t *testing.T) {
				data := filepath.Join(t.TempDir(), "data")
				same(t, "unpacking", unpack(data), nil)
				admin := connect(t, start(t, server.Config{Data: data}))
				if got := survey(admin, partitions); !maps.EqualFunc(got, want.Reads, func(got, want string) bool { return laterFields.ReplaceAllString(got, "") == want }) {
					t.Fatalf("got  %v\nwant %v", got, want.Reads)
				}
				admin.ok("cluster/resume", "")
				for _, m := range partitions {
					again := func(mutation string) string { return admin.call("commit", m.in+mutations(mutation)).code }
					same(t, "a purged event's ID", again(`{"publish":{"topic":"news","events":[{"id":"n1","type":"T","data":1}]}}`), "DuplicateEventId")
					same(t, "an inbox mark", again(`{"inbox":{"consumer":"billing","message_id":"outside-1"}}`), "DuplicateMessage")
					same(t, "a message's ID", again(enqueue("ready", "3")), "DuplicateMessage")
					same(t, "a new event", again(appendTo("o1", "a3", "1")), "")
					same(t, "the oldest job", admin.ok("queues/receive", m.in+`"queue":"jobs"`).get("deliveries.0.id"), "ready")
				}
			})
		}
	}
}

// writeFixture saves the folder of a running node, so that one partition is in its store and the
// other only in its log.
func writeFixture(t *testing.T, dir string) {
	config := server.Config{Data: filepath.Join(t.TempDir(), "data")}
	admin := connect(t, start(t, config))
	admin.ok("resources/put", `"kind":"set","name":"orders","protected":["/data/card"]`)
	admin.ok("resources/put", `"kind":"collection","name":"docs","unique":["/email"]`)
	analyst, _ := admin.principal("analyst", "set orders read")
	partitions := map[string]remembered{"east": fillPartition(admin, admin.as(analyst), "east")}
	same(t, "closing", admin.node.Close(), nil)
	admin = connect(t, start(t, config))
	partitions["west"] = fillPartition(admin, admin.as(analyst), "west")

	answers := fixture{Commits: map[string][2][2]string{}, Reads: survey(admin, partitions)}
	for name, m := range partitions {
		answers.Commits[name] = [2][2]string{m.receipt, m.rejection}
	}
	var folder, backup bytes.Buffer
	archive := zip.NewWriter(&folder)
	same(t, "packing", archive.AddFS(os.DirFS(config.Data)), nil)
	same(t, "packing", archive.Close(), nil)
	same(t, "closing", admin.node.Close(), nil)
	must(server.BackupFolder(&backup, config.Data))

	same(t, "making the folder", os.Mkdir(dir, 0o755), nil)
	for name, content := range map[string][]byte{
		"answers.json": must(json.MarshalIndent(answers, "", "\t")), "folder.zip": folder.Bytes(), "cut.backup": backup.Bytes(),
	} {
		same(t, name, os.WriteFile(filepath.Join(dir, name), content, 0o644), nil)
	}
}
