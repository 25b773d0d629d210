package fsm_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/keyload/keyload/commands"
)

// stores reports whether any key or value of the table holds a text.
func (r *replica) stores(text string) (found bool) {
	view, err := r.store.View()
	r.must(err)
	defer view.Close()
	r.must(view.Scan(nil, nil, func(key, value []byte) bool {
		found = bytes.Contains(key, []byte(text)) || bytes.Contains(value, []byte(text))
		return !found
	}))
	return found
}

func putDocument(id, data string) *commands.Mutation {
	return &commands.Mutation{PutDocument: &commands.PutDocument{Collection: "c", Id: id, Data: []byte(data)}}
}

func deleteDocument(id string) *commands.Mutation {
	return &commands.Mutation{DeleteDocument: &commands.DeleteDocument{Collection: "c", Id: id}}
}

func (r *replica) mustSend(operation, body string) commands.Message {
	r.t.Helper()
	reply, err := r.send(operation, body)
	r.must(err)
	return reply
}

func (r *replica) mustCommit(mutations ...*commands.Mutation) {
	r.t.Helper()
	_, err := r.commit(mutations...)
	r.must(err)
}

func TestAnErasedDocumentLeavesNeitherDataNorID(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.mustSend("resources/put", `{"kind":"collection","name":"c","unique":["/n"],"indexes":[{"name":"i","fields":["/n"]}]}`)
	r.mustCommit(putDocument("ada-live", `{"n":"ada-1"}`), putDocument("ada-deleted", `{"n":"ada-2"}`), deleteDocument("ada-deleted"))
	for _, id := range []string{"ada-live", "ada-deleted"} {
		if !r.stores("ada-") {
			t.Fatalf("nothing is left before %s is erased", id)
		}
		r.mustCommit(&commands.Mutation{EraseDocument: &commands.EraseDocument{Collection: "c", Id: id}})
	}
	if r.stores("ada-") {
		t.Error("something is left")
	}
}

func TestReadsAndChecksOfManyLargeDocumentsAreBounded(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	r.mustCommit(putDocument("a", `"`+strings.Repeat("x", commands.MaxPayloadBytes-2)+`"`))
	for i, want := range []error{nil, commands.BudgetExceeded} {
		count := 7 + i
		if _, err := call(r, commands.OpGetDocuments, &commands.GetDocumentsRequest{Collection: "c", Ids: slices.Repeat([]string{"a"}, count)}); !errors.Is(err, want) {
			t.Errorf("%d documents: %v", count, err)
		}
	}
	check := &commands.Mutation{Check: &commands.Check{Collection: "c", Id: "a", ExpectedRevision: new(uint64(1))}}
	for i, want := range []error{nil, commands.BudgetExceeded} {
		count := 128 + i
		if _, err := r.commit(slices.Repeat([]*commands.Mutation{check}, count)...); !errors.Is(err, want) {
			t.Errorf("%d checks: %v", count, err)
		}
	}
}
