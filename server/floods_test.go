package server_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/keyloadtest"
)

// listOf joins count items of JSON, in each of which # stands for its number.
func listOf(count int, item string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "#", strconv.Itoa(i))
	}
	return strings.Join(items, ",")
}

// anyOrderSession is a session like the Go client's.
func (u user) anyOrderSession() *session {
	ctx, cancel := u.context()
	ctx = metadata.AppendToOutgoingContext(ctx, wire.AnyOrderKey, "1")
	return &session{ClientStream: must(u.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.SessionPath)), close: cancel}
}

// A flood is many heavy commands that are sent at once.
type flood struct {
	operation string
	// prepare returns the fields of one of them, which works on what has the given name.
	prepare func(u user, name string) string
}

// Each of these has more than half of the work that one entry takes, and is far quicker to accept than
// to apply, so that they queue up.
var floods = map[string]flood{
	"wide feeds": {"event-feeds/open", func(_ user, name string) string {
		return fmt.Sprintf(`"feed":%q,"sources":[%s],"partitions":[%s]`, name, listOf(50, `{"set":"s#"}`), listOf(1000, `"p#"`))
	}},
	"purges": {"commit", func(u user, name string) string {
		u.fillTopic(name)
		return mutations(fmt.Sprintf(`{"purge":{"topic":%q,"through":6000}}`, name))
	}},
	"erases": {"commit", func(u user, name string) string {
		u.fillTopic(name)
		return mutations(fmt.Sprintf(`{"erase":{"topic":%q}}`, name))
	}},
	"redrives": {"queues/redrive", func(u user, name string) string {
		u.ok("resources/put", fmt.Sprintf(`"kind":"queue","name":%q,"max_attempts":1`, name))
		for range 6 {
			u.commit(listOf(1000, fmt.Sprintf(`{"enqueue":{"queue":%q,"data":1}}`, name)))
			u.commit(u.settleAll(name, 1000, "nack"))
		}
		return fmt.Sprintf(`"queue":%q,"all":true`, name)
	}},
	"checks of large documents": {"commit", func(u user, name string) string {
		u.commit(fmt.Sprintf(`{"put_document":{"collection":"large","id":%q,"data":%s}}`, name, text(1<<19)))
		return mutations(listOf(12, fmt.Sprintf(`{"check":{"collection":"large","id":%q,"expected_revision":1}}`, name)))
	}},
}

func (u user) fillTopic(name string) {
	for range 6 {
		u.commit(fmt.Sprintf(`{"publish":{"topic":%q,"events":[%s]}}`, name, listOf(1000, `{"type":"T","data":#}`)))
	}
}

// settleAll receives messages, and returns a mutation of one kind for each.
func (u user) settleAll(queue string, count int, kind string) string {
	tokens := u.ok("queues/receive", fmt.Sprintf(`"queue":%q,"max":%d`, queue, count)).get("deliveries.*.token")
	return `{"` + kind + `":{"token":"` + strings.ReplaceAll(tokens, " ", `"}},{"`+kind+`":{"token":"`) + `"}}`
}

// The light commit comes last, on the same connection and under the same key. Positions say who went
// first, and times which commands shared an entry, however slow the machine is.
func TestALightWritePassesAFloodOfHeavyOnes(t *testing.T) {
	const heavy = 12
	for name, f := range floods {
		t.Run(name, func(t *testing.T) {
			u := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
			var calls []*wire.Call
			for i := range heavy {
				calls = append(calls, u.wireCall(i+1, f.operation, f.prepare(u, fmt.Sprint("h", i))))
			}
			s := u.anyOrderSession()
			defer s.close()
			s.send(append(calls, u.wireCall(0, "commit", mutations(appendTo("light", "e", "1"))))...)
			var positions []int
			light, entries := 0, map[string]int{}
			for range heavy + 1 {
				a := s.answer(commands.OpResumeCluster.Operation) // Every reply starts like this one.
				if position, _ := strconv.Atoi(a.get("position")); a.code == "Unavailable" && a.kind != "0" {
					positions = append(positions, 1<<30) // On a starved machine, the last ones time out.
				} else if a.code != "" {
					t.Fatal(a.body)
				} else if a.kind == "0" {
					light = position
				} else {
					positions = append(positions, position)
					entries[a.get("time")]++
				}
			}
			if light > slices.Max(positions) {
				t.Errorf("the light write got position %d, after %v", light, positions)
			}
			for _, count := range entries {
				if count > 2 {
					t.Errorf("one entry ran %d heavy commands", count)
				}
			}
		})
	}
}
