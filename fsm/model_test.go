package fsm_test

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
)

// TestMain seeds the property tests. -rapid.seed chooses another seed.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	zones, err := os.MkdirTemp("", "zones") // Go reads ZONEINFO once, so no test can set it.
	if err := errors.Join(err, os.Setenv("ZONEINFO", zones)); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	_ = os.RemoveAll(zones)
	if *record {
		if err := saveRecordings(); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(code)
}

// TestAgainstAModel runs random commands and reads on two replicas, which checkpoint, reopen and
// install snapshots at different moments.
func TestAgainstAModel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		w := &world{replica: newReplica(rt, t.TempDir()), model: model{streams: map[string]modelStream{}, documents: map[string]modelDocument{}}}
		other := newReplica(rt, t.TempDir())
		w.followers = []*replica{other}
		defer w.close()
		defer other.close()
		rt.Repeat(map[string]func(*rapid.T){
			"commit": w.commitSome, "commit too": w.commitSome, "commit again": w.commitSome, "retry": w.retry,
			"read stream": w.readStream, "read events": w.readEvents, "replay": w.replay, "list documents": w.listDocuments,
			"disturb": func(rt *rapid.T) {
				r := rapid.SampledFrom([]*replica{w.replica, other}).Draw(rt, "replica")
				[]func(){r.reopen, r.install, func() { r.must(r.store.Checkpoint()) }}[rapid.IntRange(0, 2).Draw(rt, "how")]()
			},
		})
		if w.digest() != other.digest() {
			rt.Fatal("the replicas differ")
		}
	})
}

type world struct {
	*replica
	model
	sent []sentCommit
}

type sentCommit struct {
	request *commands.CommitRequest
	outcome string
}

// model is one partition with one set and one collection, kept as plainly as possible.
type model struct {
	sequence, purgedSequence uint64
	streams                  map[string]modelStream
	documents                map[string]modelDocument
}

type modelStream struct {
	deletions, purged                 uint64
	events                            []modelEvent
	snapshotVersion, snapshotRevision uint64
}

type modelEvent struct {
	id, data string // Erased, it has no data.
	sequence uint64
}

type modelDocument struct {
	revision uint64
	data     string // Deleted, it has no data.
}

var (
	someName   = rapid.SampledFrom([]string{"a", "ab", "b"})
	someNumber = rapid.Uint64Range(0, 5)
	perhaps    = rapid.OneOf(rapid.Just[*uint64](nil), rapid.Just[*uint64](nil), rapid.Ptr(someNumber, false))
)

func drawMutation(t *rapid.T) *commands.Mutation {
	name, data := someName.Draw(t, "name"), []byte(strconv.Itoa(rapid.IntRange(0, 1).Draw(t, "data")))
	log := &commands.Log{Set: "s", Stream: name}
	switch rapid.IntRange(0, 11).Draw(t, "kind") {
	case 6:
		return &commands.Mutation{PutDocument: &commands.PutDocument{Collection: "c", Id: name, Data: data, ExpectedRevision: perhaps.Draw(t, "expected")}}
	case 7:
		return &commands.Mutation{DeleteDocument: &commands.DeleteDocument{Collection: "c", Id: name}}
	case 8:
		return &commands.Mutation{Purge: &commands.Purge{Log: log, Through: 1 + someNumber.Draw(t, "through")}}
	case 9:
		return &commands.Mutation{Erase: &commands.Erase{Log: log, Through: new(1 + someNumber.Draw(t, "through"))}}
	case 10:
		return &commands.Mutation{DeleteStream: &commands.DeleteStream{Set: "s", Stream: name}}
	case 11:
		return &commands.Mutation{StoreSnapshot: &commands.StoreSnapshot{Set: "s", Stream: name, Reducer: "r", State: data,
			ExpectedVersion: new(rapid.Uint64Range(0, 3).Draw(t, "version")), Revision: new(someNumber.Draw(t, "revision"))}}
	}
	m := &commands.Append{Set: "s", Stream: name, ExpectedRevision: perhaps.Draw(t, "expected"), SkipKnown: rapid.Bool().Draw(t, "skip")}
	for _, id := range rapid.SliceOfN(rapid.IntRange(0, 20), 1, 3).Draw(t, "IDs") {
		m.Events = append(m.Events, &commands.NewEvent{Id: strconv.Itoa(id), Type: "T", Data: data})
	}
	return &commands.Mutation{Append: m}
}

// apply returns the code of a refusal, or nil.
func (m *model) apply(mutation *commands.Mutation) error {
	if put, del := mutation.PutDocument, mutation.DeleteDocument; put != nil || del != nil {
		id := put.GetId() + del.GetId()
		d, live := m.documents[id], uint64(0)
		if d.data != "" {
			live = d.revision
		}
		switch {
		case del != nil && live == 0:
			return commands.NotFound
		case put != nil && put.ExpectedRevision != nil && *put.ExpectedRevision != live:
			return commands.RevisionConflict
		}
		m.documents[id] = modelDocument{d.revision + 1, string(put.GetData())}
		return nil
	}
	name := mutation.Append.GetStream() + mutation.Purge.GetLog().GetStream() + mutation.Erase.GetLog().GetStream() +
		mutation.DeleteStream.GetStream() + mutation.StoreSnapshot.GetStream()
	s := m.streams[name]
	s.events = slices.Clone(s.events)
	defer func() { m.streams[name] = s }()
	head := uint64(len(s.events))
	purge := func(through uint64) {
		s.purged, m.purgedSequence = through, max(m.purgedSequence, s.events[through-1].sequence)
	}
	switch {
	case mutation.Append != nil:
		return m.append(&s, mutation.Append)
	case mutation.Purge != nil:
		if mutation.Purge.Through <= s.purged || mutation.Purge.Through > head {
			return commands.Validation
		}
		purge(mutation.Purge.Through)
	case mutation.Erase != nil:
		for i := range min(head, *mutation.Erase.Through) {
			s.events[i].data = ""
		}
		s.snapshotVersion, s.snapshotRevision = s.voidedVersion(), 0
	case mutation.DeleteStream != nil:
		if head > 0 {
			purge(head)
		}
		s = modelStream{snapshotVersion: s.voidedVersion(), deletions: s.deletions + 1}
	case *mutation.StoreSnapshot.ExpectedVersion != s.snapshotVersion:
		return commands.RevisionConflict
	default:
		revision := *mutation.StoreSnapshot.Revision
		if revision < s.snapshotRevision || revision < s.purged || revision > head {
			return commands.Validation
		}
		s.snapshotVersion, s.snapshotRevision = s.snapshotVersion+1, revision
	}
	return nil
}

func (m *model) append(s *modelStream, a *commands.Append) error {
	if a.ExpectedRevision != nil && *a.ExpectedRevision != uint64(len(s.events)) {
		return commands.RevisionConflict
	}
	for _, e := range a.Events {
		switch i := slices.IndexFunc(s.events, func(known modelEvent) bool { return known.id == e.Id }); {
		case i < 0:
			m.sequence++
			s.events = append(s.events, modelEvent{e.Id, string(e.Data), m.sequence})
		case s.events[i].data != "" && s.events[i].data != string(e.Data):
			return commands.Conflict
		case !a.SkipKnown:
			return commands.DuplicateEventID
		}
	}
	return nil
}

func (w *world) commitSome(t *rapid.T) {
	w.now = w.now.Add(time.Second)
	request := &commands.CommitRequest{Mutations: rapid.SliceOfN(rapid.Custom(drawMutation), 1, 3).Draw(t, "mutations")}
	next := w.model
	next.streams, next.documents = maps.Clone(w.streams), maps.Clone(w.documents)
	var want error
	for _, mutation := range request.Mutations {
		if want = next.apply(mutation); want != nil {
			break
		}
	}
	receipt, err := call(w.replica, commands.OpCommit, request)
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	if want == nil {
		w.model = next
	}
	w.sent = append(w.sent, sentCommit{request, fmt.Sprint(receipt, err)})
}

func (w *world) retry(t *rapid.T) {
	if len(w.sent) == 0 {
		return
	}
	sent := w.sent[rapid.IntRange(0, len(w.sent)-1).Draw(t, "which")]
	if got := fmt.Sprint(call(w.replica, commands.OpCommit, sent.request)); got != sent.outcome {
		t.Fatalf("got %s, want %s", got, sent.outcome)
	}
}

func plainEvents(events []*commands.Event) (plain []modelEvent) {
	for _, e := range events {
		plain = append(plain, modelEvent{e.Id, string(e.Data), e.Sequence})
	}
	return plain
}

func (w *world) readStream(t *rapid.T) {
	name, backward := someName.Draw(t, "name"), rapid.Bool().Draw(t, "backward")
	s := w.streams[name]
	request := &commands.ReadStreamRequest{Log: &commands.Log{Set: "s", Stream: name}, Limit: 2, After: perhaps.Draw(t, "after"), Before: perhaps.Draw(t, "before")}
	var want []modelEvent
	var wantErr error
	for i, e := range s.events {
		switch revision := uint64(i + 1); {
		case request.After != nil && revision <= *request.After, request.Before != nil && revision >= *request.Before:
		case revision > s.purged:
			want = append(want, e)
		case request.After != nil:
			wantErr = commands.HistoryUnavailable
		}
	}
	if backward {
		request.Direction = "backward"
		slices.Reverse(want)
	}
	var got []modelEvent
	for more := true; more; {
		page, err := call(w.replica, commands.OpReadStream, request)
		if !errors.Is(err, wantErr) {
			t.Fatalf("got %v, want %v", err, wantErr)
		} else if err != nil {
			return
		}
		if h := page.Head; h.Generation != s.deletions+1 || h.FirstRevision != s.purged+1 || h.Revision != uint64(len(s.events)) {
			t.Fatalf("head %v of %v", h, s)
		}
		got, more = append(got, plainEvents(page.Events)...), page.More.HasMore
		request.After, request.Before, request.Cursor = nil, nil, page.More.Cursor
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func (w *world) readEvents(t *rapid.T) {
	request := &commands.ReadEventsRequest{
		After: rapid.Uint64Range(0, w.sequence).Draw(t, "after"), Limit: 2, AllowGaps: rapid.Bool().Draw(t, "gaps"),
		Sets: rapid.SliceOfN(rapid.Just("s"), 0, 1).Draw(t, "sets"), Stream: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "stream"),
	}
	if !request.AllowGaps && w.purgedSequence > request.After {
		if _, err := call(w.replica, commands.OpReadEvents, request); !errors.Is(err, commands.HistoryUnavailable) {
			t.Fatalf("a gap gave %v", err)
		}
		return
	}
	var want, got []modelEvent
	for name, s := range w.streams {
		for _, e := range s.events[s.purged:] {
			if e.sequence > request.After && (request.Stream == "" || request.Stream == name) {
				want = append(want, e)
			}
		}
	}
	slices.SortFunc(want, func(a, b modelEvent) int { return int(a.sequence) - int(b.sequence) })
	for more := true; more; {
		page, err := call(w.replica, commands.OpReadEvents, request)
		w.must(err)
		got, more, request.After = append(got, plainEvents(page.Events)...), page.HasMore, page.Next
	}
	if !slices.Equal(got, want) || request.After != w.sequence {
		t.Fatalf("got %v up to %d, want %v up to %d", got, request.After, want, w.sequence)
	}
}

func (w *world) replay(t *rapid.T) {
	name := someName.Draw(t, "name")
	s := w.streams[name]
	want := s.events[s.snapshotRevision:]
	got, err := call(w.replica, commands.OpReplayStream, &commands.ReplayRequest{Set: "s", Stream: name, Reducer: "r"})
	if s.snapshotRevision < s.purged || slices.ContainsFunc(want, func(e modelEvent) bool { return e.data == "" }) {
		if !errors.Is(err, commands.HistoryUnavailable) {
			t.Fatalf("a broken tail gave %v", err)
		}
	} else if w.must(err); !slices.Equal(plainEvents(got.Events), want) || got.SnapshotVersion != s.snapshotVersion {
		t.Fatalf("got %v, want %v", got, s)
	}
}

func (w *world) listDocuments(t *rapid.T) {
	page, err := call(w.replica, commands.OpListDocuments, &commands.ListDocumentsRequest{Collection: "c"})
	w.must(err)
	got, want := map[string]modelDocument{}, maps.Clone(w.documents)
	maps.DeleteFunc(want, func(_ string, d modelDocument) bool { return d.data == "" })
	for _, d := range page.Documents {
		got[d.Id] = modelDocument{d.Revision, string(d.Data)}
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// voidedVersion is the snapshot's version once all of a stream is erased or deleted.
func (s modelStream) voidedVersion() uint64 {
	if len(s.events) == 0 && s.snapshotVersion == 0 {
		return 0
	}
	return s.snapshotVersion + 1
}
