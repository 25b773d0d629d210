package fsm_test

import (
	"errors"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/apikey"
	"github.com/keyload/keyload/internal/logentry"
)

func TestAPanicNamesItsCommandAndASkipLosesNoOther(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	put := func(id string) []byte {
		return r.encodeJSON("commit", `{"command_id":"`+id+`","mutations":[{"put_document":{"collection":"c","id":"`+id+`","data":1}}]}`)
	}
	// No check lets a purge through without its log, so the rules do not look.
	poison := r.encode(fsm.Call{Op: commands.OpCommit.Operation, KeyID: apikey.ID(apikey.Hash(r.keys["admin"])), Request: &commands.CommitRequest{
		Meta: &commands.Meta{CommandId: "poison"}, Mutations: []*commands.Mutation{{Purge: &commands.Purge{Through: 1}}},
	}}, "")
	entry := logentry.Entry{Version: r.version, Commands: [][]byte{put("before"), poison, put("after"), poison}}
	_, err := r.applyEntry(entry)
	if bug, ok := errors.AsType[*logentry.Panic](err); !ok || bug.Command != 1 || bug.Description != `commit with command_id "poison" of principal "admin"` {
		t.Fatalf("got %v", err)
	}

	entry.Skipped = []int{1}
	outcomes, err := r.applyEntry(entry)
	r.must(err)
	if got := answersOf(outcomes); got[0].Code != "" || got[1].Code != "CommandSkipped" || got[2].Code != "" || got[3] != got[1] {
		t.Errorf("the outcomes are %v", got)
	}
	stored, err := call(r, commands.OpGetReceipt, &commands.PlainRequest{Meta: &commands.Meta{CommandId: "poison"}})
	if r.must(err); !errors.Is(stored.Error, commands.CommandSkipped) || !stored.Error.Stored {
		t.Errorf("the ID's outcome is %v", stored)
	}
	page, err := call(r, commands.OpListDocuments, &commands.ListDocumentsRequest{Collection: "c"})
	if r.must(err); len(page.Documents) != 2 {
		t.Errorf("the documents are %v", page)
	}
}

func TestASkippedChoreStaysOffUntilTheClusterIsResumed(t *testing.T) {
	o := newOffice(t)
	o.ask("resources/put", `{"kind":"topic","name":"t","retain":"1s"}`)
	o.ask("commit", `{"mutations":[{"publish":{"topic":"t","events":[{"type":"T","data":1}]}}]}`)
	o.now = o.now.Add(time.Minute)
	chores, err := o.machine.Chores(t.Context(), o.now)
	o.must(err)
	_, err = o.applyEntry(logentry.Entry{Version: o.version, Commands: chores, Skipped: []int{0}})
	o.must(err)
	retained := func() uint64 {
		o.runChores()
		return o.ask("resources/get", `{"kind":"topic","name":"t"}`).(*commands.FoundResource).Resource.Count
	}
	if got := retained(); got != 1 {
		t.Errorf("after the skip, %d events are left", got)
	}
	o.ask("cluster/resume", "{}")
	if got := retained(); got != 0 {
		t.Errorf("after the resume, %d events are left", got)
	}
}
