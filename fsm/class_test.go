package fsm_test

import (
	"testing"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
)

func TestALargeCommitDoesNotShareTheTurnOfASmallOne(t *testing.T) {
	call := fsm.Call{Op: commands.OpCommit.Operation, Request: &commands.CommitRequest{Mutations: []*commands.Mutation{putDocument("a", "1")}}}
	small := fsm.ClassOf(call, 100)
	for bytes, shares := range map[int]bool{1000: true, 8 << 10: false, 600 << 10: false} {
		if got := fsm.ClassOf(call, bytes) == small; got != shares {
			t.Errorf("a commit of %d bytes shares the class of one of 100: %v", bytes, got)
		}
	}
}
