package api

import (
	"errors"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/raftnode"
)

func TestAnExpiryAfterATryOfTheNodesOwnIsUnknown(t *testing.T) {
	s, _, admin := serve(t)
	r, err := s.Accept(Call{Op: commands.OpResumeCluster.Operation, Caller: admin, Encoding: wire.JSON, Body: []byte(`{"command_id":"until-20200101T000000Z-x"}`)})
	check(t, err)
	command, err := r.command()
	check(t, err)
	result, err := s.node.Propose(t.Context(), command)
	check(t, err)
	for resent, want := range map[bool]commands.Code{false: commands.CommandExpired, true: commands.UnknownWriteOutcome} {
		if _, err := r.outcome(raftnode.Result{Outcome: result.Outcome, Resent: resent}, nil); !errors.Is(err, want) {
			t.Errorf("resent: %v: got %v", resent, err)
		}
	}
}

func TestTheNodesOwnIDsFollowTheClustersClock(t *testing.T) {
	s, _, admin := serve(t)
	accept := func(op *commands.Operation, body string) *Request {
		r, err := s.Accept(Call{Op: op, Caller: admin, Encoding: wire.JSON, Body: []byte(body)})
		check(t, err)
		return r
	}
	write, receive := accept(commands.OpResumeCluster.Operation, ""), accept(commands.OpReceiveQueue.Operation, `{"queue":"q"}`)
	s.node.AdvanceClock(time.Now().Add(48 * time.Hour))
	if _, err := write.Do(t.Context()); !errors.Is(err, commands.Unavailable) {
		t.Errorf("a write that the clock overtook: %v", err)
	}
	for lifetime, r := range map[time.Duration]*Request{10 * time.Minute: receive, time.Hour: accept(commands.OpResumeCluster.Operation, "")} {
		reply, err := r.Do(t.Context())
		check(t, err)
		deadline, _ := commands.DeadlineOf(gjson.GetBytes(reply, "command_id").Str)
		if left := deadline.Sub(s.node.Now()); (left - lifetime).Abs() > time.Minute {
			t.Errorf("%s has %v left, not %v", reply, left, lifetime)
		}
	}
}
