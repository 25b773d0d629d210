package importer_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

// unnamed makes a record without an ID of each word, in the topic t unless the word names a stream, as a:1 does.
func unnamed(words string) string {
	var text strings.Builder
	for word := range strings.FieldsSeq(words) {
		if stream, data, inStream := strings.Cut(word, ":"); inStream {
			fmt.Fprintf(&text, `{"set":"s","stream":%q,"type":"T","data":%s}`+"\n", stream, data)
		} else {
			fmt.Fprintf(&text, `{"topic":"t","type":"T","data":%s}`+"\n", word)
		}
	}
	return text.String()
}

var merging = importer.Options{Merge: true}

func TestAFileThatBeginsLikeAnotherIsRefused(t *testing.T) {
	c := keyloadtest.Start(t)
	mustLoad(t, c, unnamed("1 2 a:3"), importer.Counts{Added: 3})
	do(t, c, "commit", `{"mutations":[{"publish":{"topic":"t","events":[{"type":"T","data":0}]}}]}`)
	mustRefuse(t, c, unnamed("1 9"), "line 2: up to here the file is like one")
	mustRefuse(t, c, unnamed("1 2 b:3"), "line 3: up to here the file is like one")
	mustRefuse(t, c, unnamed("1 2"), "line 2: the file is like one that was imported before, but ends here")

	tuesday := importer.Options{Name: "tuesday"}
	mustLoad(t, c, unnamed("1 9"), importer.Counts{Added: 2}, tuesday)
	mustLoad(t, c, unnamed("1 9 2"), importer.Counts{Added: 1, Known: 2}, tuesday)
	mustRefuse(t, c, unnamed("1 8"), "line 2: up to here", tuesday)
	mustRefuse(t, c, unnamed("9 2"), "line 1: this record looks like an event")
	mustLoad(t, c, unnamed("1 2 a:3 4"), importer.Counts{Added: 1, Known: 3})
	mustLoad(t, c, unnamed("1 2 a:3"), importer.Counts{Known: 3})
	mustLoad(t, c, unnamed("5 0"), importer.Counts{Added: 2})
	wantStored(t, c, "t=1 t=2 s/a=3 t=0 t=1 t=9 t=2 t=4 t=5 t=0")
}

func TestAnEditedFileAddsNothingTwice(t *testing.T) {
	c := keyloadtest.Start(t)
	mustLoad(t, c, unnamed("1 2 2 3"), importer.Counts{Added: 4})
	mustRefuse(t, c, unnamed("9 2 2 3"), "line 1: this record is new, but line 2 looks like an event")
	mustRefuse(t, c, unnamed("0 1 2 2 3"), "line 1: this record is new, but line 2")
	mustRefuse(t, c, unnamed("2 3 4"), "line 1: this record looks like an event")
	mustLoad(t, c, unnamed("2 2 3 2 4"), importer.Counts{Added: 2, Known: 3}, merging)
	mustLoad(t, c, unnamed("2 2 3 2 4"), importer.Counts{Known: 5}, merging)
	wantStored(t, c, "t=1 t=2 t=2 t=3 t=2 t=4")

	timed := `{"topic":"u","type":"T","occurred":"2024-01-02T09:00:00Z","data":%s}`
	mustLoad(t, c, fmt.Sprintf(timed, `"1"`), importer.Counts{Added: 1})
	mustRefuse(t, c, fmt.Sprintf(timed, "1"), "line 1: this record looks like an event")
}

func TestLargeFilesWithoutIDs(t *testing.T) {
	c := keyloadtest.Start(t)
	var words []string
	for i := range 5000 { // More streams than are read one by one.
		words = append(words, fmt.Sprintf("a%d:%d", i, i))
	}
	file := func(words ...[]string) string { return unnamed(strings.Join(slices.Concat(words...), " ")) }
	mustLoad(t, c, file(words[:4500]), importer.Counts{Added: 4500})
	mustRefuse(t, c, file(words[:4000], []string{"7"}, words[4001:]), "line 4001: up to here")
	mustRefuse(t, c, file(words[1:]), "line 1: this record looks like")
	do(t, c, "commit", `{"mutations":[{"purge":{"set":"s","stream":"a4499","through":1}},{"delete_stream":{"set":"s","stream":"a7"}}]}`)
	mustLoad(t, c, file(words), importer.Counts{Added: 501, Known: 4499}, merging)
	mustLoad(t, c, file(words), importer.Counts{Known: 5000})
}

func TestPurgedAndErasedEventsStillCount(t *testing.T) {
	c := keyloadtest.Start(t)
	mustLoad(t, c, unnamed("1 2 3 4 5"), importer.Counts{Added: 5})
	do(t, c, "commit", `{"mutations":[{"erase":{"topic":"t"}}]}`)
	mustLoad(t, c, unnamed("1 2 3 4 5"), importer.Counts{Known: 5})
	mustRefuse(t, c, unnamed("1 2 9"), "line 3: up to here")
	mustRefuse(t, c, unnamed("9 2 3 4 5"), "line 1: this record looks like")
	mustRefuse(t, c, unnamed("9 2 3 4 5"), "line 1: the record has no ID, and may repeat an event that is erased", merging)

	c = c.Partition("purged")
	mustLoad(t, c, unnamed("1 2 3 4 5"), importer.Counts{Added: 5})
	do(t, c, "commit", `{"mutations":[{"purge":{"topic":"t","through":5}}]}`)
	mustLoad(t, c, unnamed("1 2 3 4 5"), importer.Counts{Known: 5})
	mustRefuse(t, c, unnamed("1 2 9 4 5"), "line 3: up to here")
	wantStored(t, c, "")
	mustLoad(t, c, unnamed("1 2 3 4 5 6"), importer.Counts{Added: 1, Known: 5})
	mustLoad(t, c, unnamed("7"), importer.Counts{Added: 1})
	wantStored(t, c, "t=6 t=7")
}

func TestAKeyThatMayOnlyWrite(t *testing.T) {
	cluster := keyloadtest.StartCluster(t, 1)
	writer := withGrants(t, cluster, `"write"`)
	mustLoad(t, writer, unnamed("a:1 a:2"), importer.Counts{Added: 2})
	mustLoad(t, writer, unnamed("a:1 a:2"), importer.Counts{Known: 2})
	for input, want := range map[string]string{"a:1 a:9": "line 2", "a:9 a:2": "line 1", "3": "line 1"} {
		if _, err := load(t, writer, unnamed(input)); err == nil || !strings.HasPrefix(err.Error(), want+": the record has no ID, and this key may not read") {
			t.Errorf("%s: got %v", input, err)
		}
	}
	mustLoad(t, writer, unnamed("3"), importer.Counts{Added: 1}, importer.Options{Name: "new"})
	wantStored(t, cluster.Client(), "s/a=1 s/a=2 t=3")
}

func TestImportsThatRunAtOnceShareNothing(t *testing.T) {
	c := keyloadtest.Start(t)
	race := func(c *client.Client, input, rival string) (importer.Counts, error) {
		plan, err := importer.Check(strings.NewReader(unnamed(input)), importer.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer plan.Close()
		overtake := sync.OnceValues(func() (importer.Counts, error) { return load(t, c, unnamed(rival)) })
		return plan.Send(t.Context(), func(ctx context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
			if op == commands.OpCommit.Operation {
				if _, err := overtake(); err != nil {
					return nil, err
				}
			}
			return c.Do(ctx, op, request)
		}, func(importer.Counts) {})
	}
	if counts, err := race(c, "1 2", "1 3"); err == nil || !strings.HasPrefix(err.Error(), "line 2: up to here") || counts != (importer.Counts{}) {
		t.Errorf("got %+v, %v", counts, err)
	}
	wantStored(t, c, "t=1 t=3")
	if counts, err := race(c.Partition("same"), "1 2", "1"); err != nil || counts != (importer.Counts{Added: 1, Known: 1}) {
		t.Errorf("got %+v, %v", counts, err)
	}
}

// After any two files, the second is in whole, or it was refused, or it is the first one grown.
func TestNoFileWithoutIDsIsImportedInPart(t *testing.T) {
	c, partitions := keyloadtest.Start(t), 0
	file := rapid.SliceOfN(rapid.SampledFrom([]string{"1", "2", "3", "a:1", "b:1"}), 1, 4)
	rapid.Check(t, func(r *rapid.T) {
		partitions++
		c, first, second := c.Partition(fmt.Sprint(partitions)), file.Draw(r, "first"), file.Draw(r, "second")
		if rapid.Bool().Draw(r, "grown") {
			second = slices.Concat(first, second)
		}
		mustLoad(t, c, unnamed(strings.Join(first, " ")), importer.Counts{Added: len(first)})
		var want importer.Counts
		if len(second) >= len(first) && slices.Equal(second[:len(first)], first) {
			want = importer.Counts{Added: len(second) - len(first), Known: len(first)}
		} else if !slices.ContainsFunc(second, func(word string) bool { return slices.Contains(first, word) }) {
			want = importer.Counts{Added: len(second)}
		}
		if got, err := load(t, c, unnamed(strings.Join(second, " "))); got != want || (err != nil) != (want == importer.Counts{}) {
			r.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	})
}
