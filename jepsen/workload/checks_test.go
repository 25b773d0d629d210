package workload

import (
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

// These tests feed the checkers histories that a sound cluster never produces.

func expectVerdict(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestStreamModelRefusesWhatIsNotLinearizable(t *testing.T) {
	at := func(call, end int64, s step, f finding) porcupine.Operation {
		return porcupine.Operation{Call: call, Return: end, Input: s, Output: f}
	}
	byA, empty := finding{head: head{1, "a"}}, finding{}
	acked, unknown := at(1, 2, step{"a", 0}, byA), at(1, 2, step{"a", 0}, finding{unknown: true})
	for name, c := range map[string]struct {
		history []porcupine.Operation
		final   []string
		want    bool
	}{
		"read after write":          {[]porcupine.Operation{acked, at(3, 4, step{}, byA)}, []string{"a"}, true},
		"stale read":                {[]porcupine.Operation{acked, at(3, 4, step{}, empty)}, []string{"a"}, false},
		"lost write":                {[]porcupine.Operation{acked}, nil, false},
		"two winners":               {[]porcupine.Operation{acked, at(1, 2, step{"b", 0}, finding{head: head{2, "b"}})}, []string{"a", "b"}, false},
		"baseless refusal":          {[]porcupine.Operation{at(1, 2, step{"a", 0}, finding{refused: true})}, nil, false},
		"unknown, applied late":     {[]porcupine.Operation{unknown, at(3, 4, step{}, empty)}, []string{"a"}, true},
		"unknown, never applied":    {[]porcupine.Operation{unknown}, nil, true},
		"unknown, seen, then gone":  {[]porcupine.Operation{unknown, at(3, 4, step{}, byA)}, nil, false},
		"applied though unrecorded": {nil, []string{"a"}, false},
	} {
		if got := porcupine.CheckOperations(streamModel, resolve(c.history, c.final, 10)); got != c.want {
			t.Errorf("%s: linearizable is %v", name, got)
		}
	}
}

func TestClaimsMayNotOverlap(t *testing.T) {
	start := time.Unix(1000, 0)
	for _, c := range []struct {
		lastAck, ended uint64
		after          time.Duration
		want           string
	}{
		{0, 0, lease, ""},
		{0, 0, lease - 1, "overlapping claims"},
		{0, 15, 0, ""},
		{0, 25, 0, "overlapping claims"},
		{25, 25, lease, "stale token"},
	} {
		jobs := []job{{LockKey: "k"}}
		expectVerdict(t, checkClaims([]*claim{
			{position: 20, at: start.Add(c.after), jobs: jobs},
			{position: 10, at: start, until: start.Add(lease), jobs: jobs, lastAck: c.lastAck, ended: c.ended},
		}), c.want)
	}
}

func TestLeasesAreHeldToTheirQuota(t *testing.T) {
	start := time.Unix(1000, 0)
	for _, c := range []struct {
		quota quota
		acked uint64
		after time.Duration
		want  string
	}{
		{quota{rate: 1, leased: 1}, 0, lease, ""},
		{quota{rate: 1, leased: 1}, 15, lease - 1, "had {rate:2 leased:1}"},
		{quota{rate: 2, leased: 1}, 15, 0, ""},
		{quota{rate: 2, leased: 1}, 25, 0, "had {rate:2 leased:2}"},
		{quota{rate: 2, leased: 1}, 0, lease - 1, "had {rate:2 leased:2}"},
	} {
		expectVerdict(t, c.quota.check("it", []*jobLease{{position: 10, at: start, acked: c.acked}, {position: 20, at: start.Add(c.after)}}), c.want)
	}
}

func TestNoJobMayOvertakeAMoreUrgentOne(t *testing.T) {
	leases := []*jobLease{{job: 0, partition: "a", attempt: 1, position: 10}, {job: 1, partition: "a", attempt: 1, position: 20}}
	for second, want := range map[rankedJob]string{{"a", 1, 5}: "higher priority", {"a", 1, 15}: "", {"a", 0, 5}: "", {"b", 1, 5}: ""} {
		expectVerdict(t, checkPriorities([]rankedJob{{"a", 0, 1}, second}, leases), want)
	}
}

func TestLedgerHoldsAnswersToEarlierOnes(t *testing.T) {
	var l ledger
	answer := func(op *commands.Operation, request commands.Request, reply commands.Message) error {
		return l.observe(&exchange{op: op, request: request, reply: reply}, nil, l.floor(op, request))
	}
	now := time.Now()
	commit := func(id string, position uint64, at time.Time) error {
		return answer(commands.OpCommit.Operation, &commands.CommitRequest{Meta: &commands.Meta{CommandId: id}},
			&commands.Receipt{Stamp: &commands.Stamp{Position: position, Time: timestamppb.New(at)}})
	}
	read := func(position uint64) error {
		return answer(commands.OpReadStream.Operation, &commands.ReadStreamRequest{}, &commands.StreamPage{Cut: &commands.Cut{Position: position}})
	}
	expectVerdict(t, commit("a", 5, now), "")
	expectVerdict(t, read(4), "stale read")
	expectVerdict(t, read(7), "")
	expectVerdict(t, commit("a", 5, now), "")
	expectVerdict(t, commit("a", 8, now), "two outcomes")
	expectVerdict(t, commit("b", 7, now), "lost write")
	expectVerdict(t, commit("c", 9, now.Add(time.Hour)), "bad clock")
}

func TestSeatingsAreHeldToTheirLimitsAndAcknowledgements(t *testing.T) {
	history := []seating{{"a", 0, 1}, {"b", 1, 1}, {"c", 0, 1}, {"d", 2, 1}}
	expectVerdict(t, checkSeatings(history, []string{"d", "c", "b", "a"}), "")
	expectVerdict(t, checkSeatings(history, []string{"a", "b", "c"}), "4 found and 3 expected")
	expectVerdict(t, checkSeatings(append(history, seating{"e", 3, 1}), nil), "e broke a limit")
}
