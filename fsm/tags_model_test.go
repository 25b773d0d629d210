package fsm_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/logentry"
)

// taggedEvent is an event of the model. The source "t" is a topic, and the others are sets.
type taggedEvent struct {
	source, stream, kind string
	tags                 []string
	revision             uint64
	purged               bool
}

func (e *taggedEvent) log() *commands.Log {
	if e.source == "t" {
		return &commands.Log{Topic: e.source}
	}
	return &commands.Log{Set: e.source, Stream: e.stream}
}

type tagWorld struct {
	*replica
	events    []*taggedEvent // By sequence, from 1.
	revisions map[[2]string]uint64
}

var (
	modelSources = []string{"a", "b", "t"}
	modelTypes   = []string{"A", "B", "x"}
	modelTags    = []string{"x", "xy", "y", "z"}
)

func someOf(t *rapid.T, label string, all []string) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(all), 0, 2, rapid.ID).Draw(t, label)
}

// TestQueriesAgainstAScan appends, purges and erases at random, also across an upgrade, and compares each
// read and each check with a scan of a model. A follower must come to the same state.
func TestQueriesAgainstAScan(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		w, other := &tagWorld{replica: emptyReplica(rt, t.TempDir()), revisions: map[[2]string]uint64{}}, emptyReplica(rt, t.TempDir())
		defer w.close()
		defer other.close()
		w.followers, w.version = []*replica{other}, 1
		_, err := w.apply(fsm.Found(w.identity("first")))
		w.must(err)
		for range rapid.IntRange(0, 3).Draw(rt, "old appends") {
			w.append(rt)
		}
		_, err = w.applyEntry(logentry.Entry{Version: 2})
		w.must(err)
		rt.Repeat(map[string]func(*rapid.T){
			"append": w.append, "append too": w.append, "remove": w.remove, "read": w.compareRead, "read too": w.compareRead, "check": w.compareCheck,
			"disturb": func(rt *rapid.T) {
				rapid.SampledFrom([]func(){func() { w.runChores() }, other.install, func() { w.must(w.store.Checkpoint()) }}).Draw(rt, "how")()
			},
		})
		if w.digest() != other.digest() {
			rt.Fatal("the replicas differ")
		}
	})
}

// append adds a run of events, in which tags and types are common or rare.
func (w *tagWorld) append(t *rapid.T) {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	source, stream, rarity := modelSources[random.IntN(3)], []string{"1", "2"}[random.IntN(2)], []int{2, 5, 90}[random.IntN(3)]
	if source == "t" {
		stream = ""
	}
	var events []*commands.NewEvent
	for range []int{1, 2, 40, 64, 400}[random.IntN(5)] {
		w.revisions[[2]string{source, stream}]++
		e := &taggedEvent{source: source, stream: stream, kind: "Other", revision: w.revisions[[2]string{source, stream}]}
		if random.IntN(rarity) == 0 {
			e.kind = modelTypes[random.IntN(3)]
		}
		for _, tag := range modelTags {
			if w.version > 1 && random.IntN(rarity) == 0 {
				e.tags = append(e.tags, tag)
			}
		}
		id := []string{"", strconv.Itoa(len(w.events))}[random.IntN(2)] // A purge leaves a hole, or a stub.
		w.events, events = append(w.events, e), append(events, &commands.NewEvent{Id: id, Type: e.kind, Tags: e.tags, Data: []byte("1")})
	}
	mutation := &commands.Mutation{Append: &commands.Append{Set: source, Stream: stream, Events: events}}
	if source == "t" {
		mutation = &commands.Mutation{Publish: &commands.Publish{Topic: source, Events: events}}
	}
	_, err := w.commit(mutation)
	w.must(err)
}

// remove purges a log up to an event, or erases up to it: wholly, or one tag.
func (w *tagWorld) remove(t *rapid.T) {
	if len(w.events) == 0 {
		return
	}
	last := w.events[rapid.IntRange(0, len(w.events)-1).Draw(t, "event")]
	if last.purged {
		return
	}
	how := rapid.SampledFrom(append([]string{"purge", "purge", "erase"}, modelTags...)).Draw(t, "how")
	mutation := &commands.Mutation{Erase: &commands.Erase{Log: last.log(), Through: &last.revision}}
	if how == "purge" {
		mutation = &commands.Mutation{Purge: &commands.Purge{Log: last.log(), Through: last.revision}}
	} else if how != "erase" {
		mutation.Erase.Pointers = []string{"/tags/" + how}
	}
	_, err := w.commit(mutation)
	w.must(err)
	for _, e := range w.events {
		if e.source == last.source && e.stream == last.stream && e.revision <= last.revision {
			e.purged = e.purged || how == "purge"
			e.tags = slices.DeleteFunc(e.tags, func(tag string) bool { return how == "erase" || how == tag })
		}
	}
}

func (w *tagWorld) someRequest(t *rapid.T, sources []string) *commands.ReadEventsRequest {
	request := &commands.ReadEventsRequest{}
	if rapid.Bool().Draw(t, "from a sequence") {
		request.After = uint64(len(w.events) - rapid.IntRange(0, len(w.events)).Draw(t, "from the end"))
	}
	for _, source := range sources {
		if source == "t" {
			request.Topics = []string{source}
		} else {
			request.Sets = append(request.Sets, source)
		}
	}
	for range rapid.IntRange(1, 3).Draw(t, "items") {
		if item := (&commands.QueryItem{Types: someOf(t, "types", modelTypes), Tags: someOf(t, "tags", modelTags)}); len(item.Types)+len(item.Tags) > 0 {
			request.Query = append(request.Query, item)
		}
	}
	return request
}

// scan returns the sequences that match a request, and the last purged one above after in its sources.
func (w *tagWorld) scan(request *commands.ReadEventsRequest) (matches []uint64, gap uint64) {
	sources := slices.Concat(request.Sets, request.Topics)
	for i, e := range w.events {
		sequence, fits := uint64(i+1), len(request.Query) == 0
		for _, item := range request.Query {
			held := 0
			for _, tag := range e.tags {
				if slices.Contains(item.Tags, tag) {
					held++
				}
			}
			fits = fits || held == len(item.Tags) && (len(item.Types) == 0 || slices.Contains(item.Types, e.kind))
		}
		switch {
		case sequence <= request.After || len(sources) > 0 && !slices.Contains(sources, e.source) || request.Stream != "" && e.source == "t":
		case e.purged:
			gap = sequence
		case request.Before != nil && sequence >= *request.Before || request.Stream != "" && request.Stream != e.stream:
		case fits && (len(request.Types) == 0 || slices.Contains(request.Types, e.kind)):
			matches = append(matches, sequence)
		}
	}
	return matches, gap
}

func (w *tagWorld) compareRead(t *rapid.T) {
	request := w.someRequest(t, someOf(t, "sources", modelSources))
	request.AllowGaps, request.Direction = rapid.Bool().Draw(t, "gaps"), rapid.SampledFrom([]string{"forward", "backward"}).Draw(t, "direction")
	switch rapid.IntRange(0, 7).Draw(t, "filter") {
	case 4:
		request.Before = new(uint64(rapid.IntRange(0, len(w.events)+2).Draw(t, "before")))
	case 5:
		request.Types = someOf(t, "only types", modelTypes)
	case 6:
		request.Types, request.Query = someOf(t, "only types", modelTypes), nil
	case 7:
		request.Stream = "1"
	}
	want, gap := w.scan(request)
	if request.AllowGaps {
		gap = 0
	}
	want = slices.DeleteFunc(want, func(sequence uint64) bool { return gap > 0 && (request.Direction == "forward" || sequence < gap) })
	if request.Direction == "backward" {
		slices.Reverse(want)
	}
	request.Limit = uint32(min(1+len(want)/rapid.IntRange(1, 5).Draw(t, "pages"), commands.MaxPageItems))
	got, _, err := w.readAll(request)
	if !slices.Equal(got, want) || (gap > 0) != errors.Is(err, commands.HistoryUnavailable) || gap == 0 && err != nil {
		t.Fatalf("%v\ngot %v and %v\nwant %v and a gap at %d", request, got, err, want, gap)
	}
}

func (w *tagWorld) compareCheck(t *rapid.T) {
	request := w.someRequest(t, append(someOf(t, "sources", modelSources), rapid.SampledFrom(modelSources).Draw(t, "source")))
	matches, gap := w.scan(request)
	if len(matches) > 0 && rapid.Bool().Draw(t, "at the last match") {
		request.After = matches[len(matches)-1] - rapid.Uint64Range(0, 1).Draw(t, "less")
		matches, gap = w.scan(request)
	}
	var want error
	if len(matches) > 0 {
		want = commands.RevisionConflict
	} else if gap > 0 {
		want = commands.HistoryUnavailable
	}
	check := &commands.Check{Sets: request.Sets, Topics: request.Topics, Query: request.Query, After: request.After}
	if _, err := w.commit(&commands.Mutation{Check: check}); !errors.Is(err, want) {
		t.Fatalf("%v: got %v, want %v", check, err, want)
	}
}
