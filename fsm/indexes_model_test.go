package fsm_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
)

// ranked holds values in their order. Those of one rank are equal.
var ranked = [][]string{
	{`null`}, {`false`}, {`true`}, {`-1e30`}, {`0`, `-0.0`}, {`0.1`, `1e-1`}, {`9007199254740992`}, {`9007199254740993`},
	{`"2027-01-01T10:00:00Z"`, `"2027-01-01T05:00:00.0-05:00"`}, {`"2027-01-01T10:00:00.5Z"`}, {`""`}, {`"a"`, `"\u0061"`}, {`"a\u0000"`}, {`[1]`}, {`{"a":1}`},
}

// ranks is a document: the rank of its field a, and of each element of its field list.
type ranks struct {
	a    int
	list []int
}

// modelIndexes give a document's entries, as ranks, for each list of fields.
var modelIndexes = []struct {
	fields  []string
	entries func(a, element int) []int
}{
	{[]string{"/a"}, func(a, _ int) []int { return []int{a} }},
	{[]string{"/a", "/list/*"}, func(a, element int) []int { return []int{a, element} }},
	{[]string{"/list/*", "/a"}, func(a, element int) []int { return []int{element, a} }},
}

var someRank = rapid.OneOf(rapid.IntRange(0, 2), rapid.IntRange(0, len(ranked)-1))

func spell(t *rapid.T, rank int) json.RawMessage {
	return json.RawMessage(rapid.SampledFrom(ranked[rank]).Draw(t, "spelling"))
}

type indexWorld struct {
	*replica
	documents map[string]map[string]ranks // By partition and ID.
	indexes   map[string]int              // By name, of modelIndexes.
}

// TestIndexesAgainstAScan changes documents and indexes at random, also while those are built, and
// compares each query with a scan of a model. A follower must come to the same state.
func TestIndexesAgainstAScan(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		w := &indexWorld{newReplica(rt, t.TempDir()), map[string]map[string]ranks{"p": {}, "q": {}}, map[string]int{}}
		other := newReplica(rt, t.TempDir())
		w.followers = []*replica{other}
		defer w.close()
		defer other.close()
		if rapid.Bool().Draw(rt, "large") { // Builds then take more than one step.
			w.fill("p", 520, func(int) string { return `{}` })
			for i := range 520 {
				w.documents["p"][fmt.Sprintf("%05d", i)] = ranks{}
			}
		}
		rt.Repeat(map[string]func(*rapid.T){
			"write": w.write, "write too": w.write, "configure": w.configure, "query": w.query,
			"step": func(*rapid.T) { w.stepBuild() },
			"disturb": func(rt *rapid.T) {
				rapid.SampledFrom([]func(){other.install, func() { w.must(w.store.Checkpoint()) }}).Draw(rt, "how")()
			},
		})
		w.runChores()
		for range 5 {
			w.query(rt)
		}
		if w.digest() != other.digest() {
			rt.Fatal("the replicas differ")
		}
	})
}

var somePartition = rapid.SampledFrom([]string{"p", "p", "q"})

func (w *indexWorld) write(t *rapid.T) {
	request := &commands.CommitRequest{Meta: &commands.Meta{Partition: somePartition.Draw(t, "partition")}}
	documents := w.documents[request.Meta.Partition]
	for _, id := range rapid.SliceOfN(rapid.SampledFrom([]string{"00000", "00001", "00510", "00511", "a", "ab"}), 1, 4).Draw(t, "IDs") {
		_, exists := documents[id]
		mutation := &commands.Mutation{EraseDocument: &commands.EraseDocument{Collection: "c", Id: id}}
		delete(documents, id)
		if kind := rapid.IntRange(0, 7).Draw(t, "kind"); kind == 7 && exists {
			mutation = deleteDocument(id)
		} else if kind != 6 {
			d := ranks{someRank.Draw(t, "a"), rapid.SliceOfN(someRank, 0, 3).Draw(t, "list")}
			var list []json.RawMessage
			for _, rank := range d.list {
				list = append(list, spell(t, rank))
			}
			encoded, _ := json.Marshal(list)
			documents[id], mutation = d, putDocument(id, fmt.Sprintf(`{"a":%s,"list":%s}`, spell(t, d.a), encoded))
		}
		request.Mutations = append(request.Mutations, mutation)
	}
	_, err := call(w.replica, commands.OpCommit, request)
	w.must(err)
}

func (w *indexWorld) configure(t *rapid.T) {
	name, kind := rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name"), rapid.IntRange(0, len(modelIndexes)).Draw(t, "kind")
	request := &commands.PutResourceRequest{Kind: "collection", Name: "c", DropIndexes: []string{name}}
	if delete(w.indexes, name); kind < len(modelIndexes) {
		w.indexes[name], request.DropIndexes, request.AddIndexes = kind, nil, []*commands.Index{{Name: name, Fields: modelIndexes[kind].fields}}
	}
	_, err := call(w.replica, commands.OpPutResource, request)
	w.must(err)
}

func (w *indexWorld) query(t *rapid.T) {
	for _, name := range []string{"x", "y"} {
		if kind, exists := w.indexes[name]; exists {
			w.compare(t, name, kind)
		}
	}
}

func (w *indexWorld) compare(t *rapid.T, name string, kind int) {
	meta, selected := &commands.Meta{Partition: somePartition.Draw(t, "partition")}, &commands.IndexRange{Index: name}
	equal, from, before := rapid.SliceOfN(someRank, 0, len(modelIndexes[kind].fields)).Draw(t, "equal"), 0, len(ranked)
	for _, rank := range equal {
		selected.Equal = append(selected.Equal, spell(t, rank))
	}
	bounded := len(equal) < len(modelIndexes[kind].fields) && rapid.Bool().Draw(t, "bounded")
	if bounded {
		from, before = someRank.Draw(t, "from"), rapid.IntRange(1, len(ranked)-1).Draw(t, "before")
		selected.From, selected.Before = spell(t, from), spell(t, before)
	}
	lowest := map[string][]int{}
	var want, got []string
	for id, d := range w.documents[meta.Partition] {
		if len(d.list) == 0 {
			d.list = []int{0}
		}
		for _, element := range d.list {
			e := modelIndexes[kind].entries(d.a, element)
			inRange := slices.Equal(e[:len(equal)], equal) && (!bounded || from <= e[len(equal)] && e[len(equal)] < before)
			if inRange && (lowest[id] == nil || slices.Compare(e, lowest[id]) < 0) {
				lowest[id] = e
			}
		}
		if lowest[id] != nil {
			want = append(want, id)
		}
	}
	slices.SortFunc(want, func(a, b string) int { return cmp.Or(slices.Compare(lowest[a], lowest[b]), cmp.Compare(a, b)) })
	request := &commands.QueryDocumentsRequest{Meta: meta, Collection: "c", Range: selected, Limit: uint32(2 + len(want)/4)}
	if rapid.Bool().Draw(t, "backward") {
		request.Direction = "backward"
		slices.Reverse(want)
	}
	for more := true; more; {
		page, err := call(w.replica, commands.OpQueryDocuments, request)
		if errors.Is(err, commands.IndexNotReady) && len(w.timedChores()) > 0 {
			return
		}
		w.must(err)
		for _, d := range page.Documents {
			got = append(got, d.Id)
		}
		more, request.Cursor = page.More.HasMore, page.More.Cursor
	}
	counted, err := call(w.replica, commands.OpCountDocuments, &commands.CountDocumentsRequest{Meta: meta, Collection: "c", Range: selected})
	if w.must(err); !slices.Equal(got, want) || counted.Count != uint64(len(want)) {
		t.Fatalf("got %v and the count %d, want %v", got, counted.Count, want)
	}
}
