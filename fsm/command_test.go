package fsm_test

import (
	"encoding/hex"
	"errors"
	"testing"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

func TestFingerprintsAreStable(t *testing.T) {
	const order = `{"tenant":"default","command_id":"c","mutations":[{"append":{"set":"s","stream":"a","expected_revision":0,
		"events":[{"id":"e","type":"T","data":{"n":1},"occurred":"2027-01-02T09:00:00Z"}]}},{"enqueue":{"queue":"q","data":1,"delay":"1.5s"}}]}`
	const reordered = `{"mutations":[{"append":{"events":[{"occurred":"2027-01-02T10:00:00+01:00","data":{ "n": 1 },"type":"T","id":"e","schema_version":1}],
		"expected_revision":0,"stream":"a","set":"s"}},{"enqueue":{"delay":"1500ms","data":1,"queue":"q"}}],"database":"default","command_id":"c","tenant":"default"}`
	for _, c := range []struct{ operation, body, want string }{
		{"commit", order, "b56690c5557ff25c4ee168e2"},
		{"commit", reordered, "b56690c5557ff25c4ee168e2"},
		{"groups/pause", `{"tenant":"default","command_id":"c","group":"g"}`, "e54fc678c8c3ec026c1ed148"},
		{"groups/resume", `{"tenant":"default","command_id":"c","group":"g"}`, "bb8dad78856b1c6533a90aae"},
	} {
		op := commands.ByName(c.operation)
		request := op.NewRequest()
		if err := errors.Join(commands.DecodeJSON([]byte(c.body), request), op.Check(request)); err != nil {
			t.Fatal(err)
		}
		var command statepb.Command
		if err := command.UnmarshalVTUnsafe(fsm.EncodeCommand(fsm.Call{Op: op, Request: request, KeyID: "key"}, nil)); err != nil {
			t.Fatal(err)
		}
		if got := hex.EncodeToString(command.Fingerprint); got != c.want {
			t.Errorf("%s: got %s, want %s", c.operation, got, c.want)
		}
	}
}

func TestAnUnfoundedClusterAndATakenKeyIDAreRefused(t *testing.T) {
	r := emptyReplica(t, t.TempDir())
	defer r.close()
	r.startRecording()
	if _, err := r.send("cluster/resume", "{}"); !errors.Is(err, commands.Unavailable) {
		t.Errorf("before the founding: %v", err)
	}
	_, err := r.apply(fsm.Found(r.identity("first")))
	r.must(err)
	call, err := r.prepare(commands.OpCreateKey.Operation, &commands.CreateKeyRequest{Principal: "admin"})
	r.must(err)
	outcomes, err := r.apply(r.encode(call, r.keys["admin"]))
	if r.must(err); answersOf(outcomes)[0].Code != "Conflict" {
		t.Errorf("a second key with the admin key's ID: %v", answersOf(outcomes))
	}
}
