package importer_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

// asFirstReleaseLeftIt gives a partition the events that the first release made of a file, and
// returns the file. Each NAME.stored is that release's export after it had imported NAME.jsonl.
func asFirstReleaseLeftIt(t *testing.T, c *client.Client, name string) (input string, options importer.Options) {
	read := func(extension string) string {
		text, err := os.ReadFile("testdata/first-release/" + name + extension)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	stored := read(".stored")
	mustLoad(t, c, stored, importer.Counts{Added: strings.Count(stored, "\n")})
	format, variant, _ := strings.Cut(name, ".")
	if options = as(format); variant == "set" {
		options.Set = "all"
	}
	return read(".jsonl"), options
}

func TestWhatTheFirstReleaseImportedIsNotAddedAgain(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	writer := withGrants(t, cluster, `"write"`)
	for name, events := range map[string]int{
		"keyload": 5, "cloudevents": 5, "cloudevents.set": 5, "kurrentdb": 4, "message-db": 4, "message-db.functions": 2, "message-db.copy": 2,
	} {
		t.Run(name, func(t *testing.T) {
			c := cluster.Client().Partition(name)
			input, options := asFirstReleaseLeftIt(t, c, name)
			mustLoad(t, c, input, importer.Counts{Known: events}, options)
			mustLoad(t, writer.Partition(name), input, importer.Counts{Known: events}, options)
			stored := do(t, c, "events/read", "{}").(*commands.EventPage).Events
			for _, remove := range []string{"erase", "purge"} {
				for _, e := range stored {
					do(t, c, "commit", fmt.Sprintf(`{"mutations":[{%q:{"set":%q,"stream":%q,"topic":%q,"through":%d}}]}`, remove, e.Set, e.Stream, e.Topic, e.Revision))
				}
				mustLoad(t, c, input, importer.Counts{Known: events}, options)
			}
		})
	}
}

func cloudEvent(source, subject string, id int) string {
	return fmt.Sprintf(`{"specversion":"1.0","source":%q,"subject":%q,"id":"%d","type":"T","data":%[3]d}`+"\n", source, subject, id)
}

func TestAStreamGoesOnWhereTheFirstReleaseBeganIt(t *testing.T) {
	c := keyloadtest.Start(t)
	_, options := asFirstReleaseLeftIt(t, c, "cloudevents")
	mustLoad(t, c, cloudEvent("/a", "order-1", 6)+cloudEvent("/c", "order-1", 1)+cloudEvent("/a", "order-2", 8), importer.Counts{Added: 3}, options)
	wantStored(t, c, `order/order-1={"n":1} order/order-1={"n":2} 3fa85f64/3fa85f64-5717-4562-b3fc-2c963f66afa6=null /files/a.txt//files/a.txt={"a":1} /a="tock" `+
		`order/order-1=6 /c/order-1=1 /a/order-2=8`)
}

func TestOneSetDoesNotMergeTwoSources(t *testing.T) {
	c, options := keyloadtest.Start(t), importer.Options{Options: source.Options{Format: source.CloudEvents, Set: "orders"}}
	mustRefuse(t, c, cloudEvent("/a", "1", 1)+cloudEvent("/b", "1", 1), "line 2: line 1 has the same subject from another source", options)
	mustLoad(t, c, cloudEvent("/a", "1", 1)+cloudEvent("/b", "2", 1), importer.Counts{Added: 2}, options)
	mustRefuse(t, c, cloudEvent("/a", "1", 2)+cloudEvent("/a", "2", 3), `line 2: stream "2" of set "orders" has the events of another source`, options)
}

func TestBackslashesCanBeStated(t *testing.T) {
	c, options := keyloadtest.Start(t), as(source.MessageDB)
	for _, options.Backslashes = range []string{"plain", "doubled"} {
		mustLoad(t, c, `{"id":"1","stream_name":"`+options.Backslashes+`","type":"T","data":"a\\nb"}`, importer.Counts{Added: 1}, options)
	}
	wantStored(t, c, `plain/plain="a\\nb" doubled/doubled="a\nb"`)
}
