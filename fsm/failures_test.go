package fsm_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
)

func TestALongErrorIsCutBetweenCharacters(t *testing.T) {
	o := newOffice(t)
	o.ask("commit", `{"mutations":[{"enqueue":{"queue":"q","data":1}}]}`)
	token := o.ask("queues/receive", `{"queue":"q"}`).(*commands.Deliveries).Deliveries[0].Token
	_, err := o.commit(&commands.Mutation{Nack: &commands.Nack{Token: token, Final: true, Error: "\xff" + strings.Repeat("é", 5000)}})
	o.must(err)
	if got := o.ask("queues/list", `{"queue":"q","state":"dead"}`).(*commands.MessageList).Messages[0].Error; got != "\uFFFD"+strings.Repeat("é", 2046) {
		t.Fatalf("kept %d bytes", len(got))
	}
}

func (o *office) nackAll(queue string, most int, final bool) {
	var nacks []*commands.Mutation
	for _, d := range o.ask("queues/receive", `{"queue":%q,"max":%d}`, queue, most).(*commands.Deliveries).Deliveries {
		nacks = append(nacks, &commands.Mutation{Nack: &commands.Nack{Token: d.Token, Final: final}})
	}
	_, err := o.commit(nacks...)
	o.must(err)
}

func TestBackoffsSpreadEvenly(t *testing.T) {
	o := newOffice(t)
	o.ask("resources/put", `{"kind":"queue","name":"q","backoff":"100s"}`)
	o.enqueueMany(1000, func(int) *commands.Enqueue { return &commands.Enqueue{Queue: "q", Data: []byte("1")} })
	o.nackAll("q", 1000, false)
	tens := map[int]int{}
	for _, m := range o.ask("queues/list", `{"queue":"q","state":"scheduled","limit":1000}`).(*commands.MessageList).Messages {
		tens[int(m.Due.AsTime().Sub(o.now).Seconds())/10]++
	}
	if len(tens) != 4 || min(tens[8], tens[9], tens[10], tens[11]) < 200 {
		t.Fatalf("by tens of seconds, they come back as %v", tens)
	}
}

func TestRedriveAllLeavesWhatDiesMeanwhile(t *testing.T) {
	for _, repeat := range []string{"with died_by", "unchanged"} {
		o := newOffice(t)
		o.enqueueMany(10_000, func(int) *commands.Enqueue { return &commands.Enqueue{Queue: "q", Data: []byte("1")} })
		for range 10 {
			o.nackAll("q", 1000, true)
		}
		request, total := &commands.DeadMessagesRequest{Queue: "q", All: true}, uint64(0)
		for more := true; more; {
			count, err := call(o.replica, commands.OpRedriveQueue, request)
			o.must(err)
			total, more, request = total+count.Count, count.HasMore, &commands.DeadMessagesRequest{Queue: "q", All: true}
			if o.now = o.now.Add(time.Second); repeat != "unchanged" {
				o.now, request.DiedBy = o.now.Add(time.Hour), count.DiedBy
			}
			o.nackAll("q", 500, true)
		}
		if again := o.ask("queues/redrive", `{"queue":"q","all":true}`).(*commands.Count); total != 10_000 || again.Count != 1000 {
			t.Fatalf("repeated %s, it took %d, and the next %d", repeat, total, again.Count)
		}
	}
}

func TestManyBlockedMessagesAreCountedExactly(t *testing.T) {
	o := newOffice(t)
	o.enqueueMany(20_000, func(int) *commands.Enqueue { return &commands.Enqueue{Queue: "q", Key: "k", Data: []byte("1")} })
	o.nackAll("q", 1, true)
	if q := o.ask("queues/get", `{"queue":"q"}`).(*commands.QueueInfo); q.GetBlocked() != 19_999 || q.BlockedEstimated {
		t.Fatalf("got %v", q)
	}
}
