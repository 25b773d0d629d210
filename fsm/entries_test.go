package fsm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/logentry"
)

func listOf(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func TestAnEntryEndsWithTheCommandThatUsesUpItsWork(t *testing.T) {
	large := `"` + strings.Repeat("x", 1<<19) + `"`
	for name, test := range map[string]struct {
		prepare func(r *replica) (heavy []byte)
		want    int // How many of six such commands an entry runs.
	}{
		"erases": {func(r *replica) []byte {
			publishMany(r, 4000, "1")
			return r.encodeJSON("commit", `{"mutations":[{"erase":{"set":"s","stream":"a","through":4000}}]}`)
		}, 3},
		"acks of large messages": {func(r *replica) []byte {
			_, err := r.commit(slices.Repeat([]*commands.Mutation{{Enqueue: &commands.Enqueue{Queue: "q", Data: []byte(large)}}}, 12)...)
			r.must(err)
			got, err := call(r, commands.OpReceiveQueue, &commands.ReceiveRequest{Queue: "q", Claiming: &commands.Claiming{Max: 12}})
			r.must(err)
			var acks []string
			for _, d := range got.Deliveries {
				acks = append(acks, fmt.Sprintf(`{"ack":{"token":%q}}`, d.Token))
			}
			return r.encodeJSON("commit", `{"mutations":[`+strings.Join(acks, ",")+`]}`)
		}, 2},
		"offers of a wide feed": {func(r *replica) []byte {
			_, err := r.send("event-feeds/open", fmt.Sprintf(`{"feed":"f%d","sources":[%s],"partitions":[%s]}`, r.made, listOf(20, `{"set":"s%d"}`), listOf(1000, `"p%d"`)))
			r.must(err)
			return r.encodeJSON("event-feeds/offer", fmt.Sprintf(`{"feed":"f%d"}`, r.made-1))
		}, 2},
		"retries with large receipts": {func(r *replica) []byte {
			open := r.encodeJSON("event-feeds/open", fmt.Sprintf(`{"command_id":"open","feed":"f","sources":[%s],"partitions":[%s]}`, listOf(40, `{"set":"s%d"}`), listOf(1000, `"p%d"`)))
			_, err := r.apply(open)
			r.must(err)
			return open
		}, 4},
		"light commits": {func(r *replica) []byte {
			return r.encodeJSON("commit", `{"mutations":[{"enqueue":{"queue":"q","data":1}}]}`)
		}, 6},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t, t.TempDir())
			defer r.close()
			var entry [][]byte
			for range 6 {
				entry = append(entry, test.prepare(r))
			}
			last := r.encodeJSON("commit", `{"command_id":"last","mutations":[{"inbox":{"consumer":"c","message_id":"m"}}]}`)
			outcomes, err := r.apply(append(entry, last)...)
			r.must(err)
			_, err = r.send("receipts/get", `{"command_id":"last"}`)
			if ran := min(len(outcomes), 6); ran != test.want || (err == nil) != (ran == 6) {
				t.Errorf("it ran %d commands, and the last one's receipt is %v", len(outcomes), err)
			}
		})
	}
}

func TestAnEntryOfVersion1RunsAllItsCommands(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	_, err := r.applyEntry(logentry.Entry{Version: 1})
	r.must(err)
	publishMany(r, 10_000, "1")
	erase := func() []byte { return r.encodeJSON("commit", `{"mutations":[{"erase":{"set":"s","stream":"a"}}]}`) }
	if outcomes, err := r.apply(erase(), erase(), erase()); len(outcomes) != 3 {
		t.Errorf("it ran %d commands: %v", len(outcomes), err)
	}
}
