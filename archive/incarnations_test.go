package archive_test

import (
	"os"
	"strings"
	"testing"

	"github.com/keyload/keyload/archive"
)

func TestIncarnationsShareAnArchive(t *testing.T) {
	t.Parallel()
	config := archive.Config{URL: t.TempDir()}
	cluster, admin := startCluster(t, 1, config)
	first, reader := admin.status().Get("incarnation").Str, open(t, config.URL)
	a, b, c := admin.publish("a"), admin.publish("b"), admin.publish("c")
	cluster.Stop(0)

	second := restore(t, reader, at(b))
	node, admin := second.serve(config)
	admin.awaitArchive()
	admin.publish("x")
	admin.commit(`{"erase":{"topic":"t","through":1}}`)
	admin.commit(`{"erase":{"topic":"t","from":3}}`)
	admin.awaitArchive()
	same(t, "what can be restored", ranges(t, reader), "0-3; 2-5")
	same(t, "the parent", must(reader.List(t.Context())).Incarnations[1].Parent, first)
	same(t, "the latest", restore(t, reader, archive.Target{}).From, second.incarnation)

	early := restore(t, reader, archive.Target{Time: a.Time})
	same(t, "a time of the first", early.From+asJSON(early.Repeated)+asJSON(early.Warnings), first+`{"erasures":1}null`)
	// The second's revision 3 is another event.
	parted := restore(t, reader, archive.Target{Incarnation: first, Position: &c.Position})
	same(t, "where the two have parted", parted.published(), "a b c")
	mentions(t, "the warnings", parted.Warnings, "whose history differs after position 2")

	_, stranger := startCluster(t, 1, config)
	other := stranger.status().Get("incarnation").Str
	mentions(t, "with another cluster", restore(t, reader, archive.Target{}).err, "choose one with --incarnation")
	node.AdvanceClock(node.Now().Add(30 * day))
	eventually(t, "the first has expired", func() bool { return !strings.Contains(asJSON(filesIn(config.URL)), first) })
	check(t, node.Close())
	check(t, restore(t, reader, archive.Target{Incarnation: other}).err)
}

func TestACopyOfTheFolderWritesNothingToTheArchive(t *testing.T) {
	t.Parallel()
	config := archive.Config{URL: t.TempDir()}
	cluster, admin := startCluster(t, 1, config)
	admin.publish("a")
	cluster.Stop(0)
	copied := restored{t: t, data: copyOf(t, cluster.Data(0))}
	check(t, os.Rename(copyOf(t, cluster.Nodes[0].SecretsDir()), copied.data+"/secrets"))
	cluster.Restart(0)
	admin.publish("b")
	cluster.Stop(0)

	node, admin := copied.serve(config)
	for range 5 {
		admin.publish("x")
	}
	eventually(t, "the copy is refused", func() bool {
		return strings.Contains(admin.status().Get("archive.error").Str, "its folders are a copy") || admin.status().Get("archive.position").Int() > 2
	})
	check(t, node.Close())
	same(t, "the latest", restore(t, open(t, config.URL), archive.Target{}).published(), "a b")
}
