package server_test

import (
	"fmt"
	"regexp"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func eachStreamTransport(t *testing.T, size int, l api.Limits, test func(*testing.T, *keyloadtest.Cluster, user)) {
	for _, d := range streamTransports {
		t.Run(string(d), func(t *testing.T) {
			t.Parallel()
			cluster := keyloadtest.StartCluster(t, size, limits(l))
			// A fixed window keeps gRPC from reading far ahead of a test that does not.
			test(t, cluster, connect(t, cluster.Nodes[cluster.Leader()], grpc.WithStaticStreamWindowSize(1<<16)).via(d))
		})
	}
}

const feed = `"feed":"f"`

func openFeed(u user) {
	u.commit(appendTo("o1", "e0", "0"))
	u.ok("event-feeds/open", feed+`,"sources":[{"set":"orders"}],"start":"now"`)
}

// offer appends an event, and makes it the feed's open offer.
func offer(u user, id, data string) (token string) {
	u.commit(appendTo("o1", id, data))
	return u.ok("event-feeds/offer", feed).get("token")
}

func ack(u user, token string) { u.ok("event-feeds/ack", feed+`,"token":"`+token+`"`) }

func (s stream) expectOffer(t testing.TB, ids, token string) {
	t.Helper()
	item := s.next()
	same(t, "the item", item.kind+" "+item.get("events.*.id")+" "+item.get("token"), "offer "+ids+" "+token)
}

func TestTailShowsEachOfferOnceAndWritesNothing(t *testing.T) {
	eachStreamTransport(t, 1, api.Limits{}, func(t *testing.T, _ *keyloadtest.Cluster, admin user) {
		openFeed(admin)
		first := offer(admin, "e1", "1")
		before := admin.metric("raft_last_index")
		tail := admin.open("event-feeds/tail", feed+`,"limit":2`)
		defer tail.close()
		tail.expectOffer(t, "e1", first)
		same(t, "the log's end", admin.metric("raft_last_index"), before)

		// Each of these wakes the tail, and none is news to it.
		for i := range 5 {
			admin.grant(fmt.Sprint("p", i), "default")
			same(t, "the open offer", admin.ok("event-feeds/offer", feed).get("token"), first)
		}
		ack(admin, first)
		second := offer(admin, "e2", "2")
		tail.expectOffer(t, "e2", second)
		end := tail.next()
		same(t, "the end", fmt.Sprint(end.kind, " ", end.get("delivered"), " ", end.get("last_revision"), " ", end.get("last_token")), "end 2 4 "+second)
	})
}

func TestTailMissesNoOfferMadeWhileItOpens(t *testing.T) {
	eachStreamTransport(t, 1, api.Limits{}, func(t *testing.T, _ *keyloadtest.Cluster, admin user) {
		openFeed(admin)
		for i := range 30 {
			admin.commit(appendTo("o1", fmt.Sprint(i), "1"))
			opened := make(chan stream)
			go func() {
				time.Sleep(time.Duration(i) * 20 * time.Microsecond)
				opened <- admin.open("event-feeds/tail", feed+`,"limit":1`)
			}()
			token, tail := admin.ok("event-feeds/offer", feed).get("token"), <-opened
			tail.expectOffer(t, fmt.Sprint(i), token)
			tail.expectEnd(t, "1", "")
			tail.close()
			ack(admin, token)
		}
	})
}

func TestTailEndsOnceWithItsCause(t *testing.T) {
	eachStreamTransport(t, 1, api.Limits{}, func(t *testing.T, cluster *keyloadtest.Cluster, admin user) {
		for i, c := range []struct {
			code  string
			cause func(reader user, keyID string)
		}{
			{"TokenInvalidated", func(reader user, _ string) {
				reader.ok("commit", `"partition":"new",`+mutations(appendTo("o1", "e0", "0")))
				reader.ok("event-feeds/refresh", feed)
			}},
			{"TokenInvalidated", func(reader user, _ string) { reader.ok("event-feeds/release", feed) }},
			{"PermissionDenied", func(user, string) { admin.grant("reader", "default") }},
			{"Unauthenticated", func(_ user, keyID string) { admin.ok("keys/revoke", `"id":"`+keyID+`"`) }},
			{"Unavailable", func(user, string) { cluster.Stop(0) }},
		} {
			key, id := admin.principal("reader", "set orders read write")
			reader := admin.as(key).in(fmt.Sprint("db", i))
			openFeed(reader)
			tail := reader.open("event-feeds/tail", feed)
			token := offer(reader, "e1", "1")
			tail.expectOffer(t, "e1", token)
			ack(reader, token)
			c.cause(reader, id)
			tail.expectEnd(t, "1", c.code)
			tail.close()
		}
	})
}

func TestStreamsOutliveAChangeOfLeader(t *testing.T) {
	eachStreamTransport(t, 3, api.Limits{}, func(t *testing.T, cluster *keyloadtest.Cluster, first user) {
		leader := cluster.Leader()
		admin := connect(t, cluster.Nodes[(leader+1)%3]).via(first.transport)
		openFeed(admin)
		tail, follow := admin.open("event-feeds/tail", feed+`,"limit":2`), admin.open("events/follow", `"start":"now"`)
		defer tail.close()
		defer follow.close()
		same(t, "the first page", follow.next().get("next"), "1")
		for i, id := range []string{"e1", "e2"} {
			token := offer(admin, id, "1")
			tail.expectOffer(t, id, token)
			same(t, "the page", follow.next().get("events.*.id"), id)
			if ack(admin, token); i == 0 {
				cluster.Stop(leader)
			}
		}
		tail.expectEnd(t, "2", "")
	})
}

func TestASlowFollowerHoldsLittleAndMissesNothing(t *testing.T) {
	eachStreamTransport(t, 1, api.Limits{}, func(t *testing.T, _ *keyloadtest.Cluster, admin user) {
		const events, size = 48, 256 << 10
		follow := admin.open("events/follow", `"limit":2`)
		defer follow.close()
		for i := range events {
			admin.commit(appendTo("o1", fmt.Sprint(i), text(size)))
		}
		if held := admin.metric("held_bytes"); held > 8*size {
			t.Errorf("the node holds %v bytes for a follower that has read none", held)
		}
		for next := 0; next < events; {
			page := follow.next()
			if page.kind != "page" {
				t.Fatalf("after %d events: %+v", next, page)
			}
			for _, id := range regexp.MustCompile(`"id":"(\d+)"`).FindAllStringSubmatch(page.body, -1) {
				same(t, "the event", id[1], fmt.Sprint(next))
				next++
			}
		}
	})
}

func TestAReaderThatNeverReadsIsDropped(t *testing.T) {
	eachStreamTransport(t, 1, api.Limits{Stall: 2 * time.Second}, func(t *testing.T, _ *keyloadtest.Cluster, reader user) {
		admin := connect(t, reader.node)
		openFeed(admin)
		tail, follow := reader.open("event-feeds/tail", feed), reader.open("events/follow", "")
		// Sockets take a few megabytes. Others go on all the while.
		for i := 0; i < 12 || admin.metric("open_streams") > 0; i++ {
			if ack(admin, offer(admin, fmt.Sprint(i), text(commands.MaxPayloadBytes))); i >= 12 {
				time.Sleep(500 * time.Millisecond)
			}
			if i == 100 {
				t.Fatal("the streams are still open")
			}
		}
		tail.close()
		follow.close()
		eventually(t, "nothing is held", func() bool { return admin.metric("held_bytes") == 0 })
	})
}

func TestOpenStreamsAreLimitedByPrincipalAndFreedByCancelling(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	key, _ := admin.principal("reader", "set orders read")
	reader := admin.as(key)
	var streams []stream
	for i := range commands.MaxOpenStreams {
		streams = append(streams, reader.via(streamTransports[min(i/100, 1)]).open("events/follow", ""))
	}
	for _, d := range streamTransports {
		same(t, "one more over "+string(d), reader.via(d).call("events/follow", "").code, "Unavailable")
		same(t, "another principal's", admin.via(d).call("events/follow", "").kind, "page")
	}
	for _, s := range streams {
		same(t, "an earlier one", s.next().kind, "page")
		s.close()
	}
	eventually(t, "all are closed", func() bool { return admin.metric("open_streams") == 0 && admin.metric("held_bytes") == 0 })
	same(t, "a new one", reader.call("events/follow", "").kind, "page")
}

func TestAnIdleEventStreamSendsCommentsAndOutlivesTimeouts(t *testing.T) {
	eachStreamTransport(t, 1, api.Limits{Heartbeat: 100 * time.Millisecond, Stall: time.Second}, func(t *testing.T, _ *keyloadtest.Cluster, admin user) {
		follow := admin.open("events/follow", "")
		defer follow.close()
		same(t, "the first page", follow.next().kind, "page")
		time.Sleep(1500 * time.Millisecond)
		admin.commit(appendTo("o1", "e1", "1"))
		item, comments := follow.next(), 0
		for ; item.kind == "comment"; comments++ {
			item = follow.next()
		}
		same(t, "comments came", comments > 0, admin.transport == overHTTP)
		same(t, "the page", item.get("events.*.id"), "e1")
	})
}

func TestANodeThatIsCutOffServesNothingStale(t *testing.T) {
	t.Parallel()
	cluster := keyloadtest.StartCluster(t, 3, limits(api.Limits{CutOff: 3 * time.Second}))
	leader := cluster.Leader()
	admin := connect(t, cluster.Nodes[(leader+1)%3])
	openFeed(admin)
	const read, local = `"set":"orders","stream":"o1"`, `,"consistency":"local"`
	admin.ok("streams/read", read)
	tails := []stream{admin.open("event-feeds/tail", feed), admin.via(overGRPC).open("event-feeds/tail", feed+local)}

	var calls sync.WaitGroup
	refused := func(u user, name, fields string) {
		calls.Go(func() { same(t, fmt.Sprint(name, " over ", u.transport), u.call(name, fields).code, "Unavailable") })
	}
	refused(admin, "queues/receive", `"queue":"jobs","wait":"60s"`)
	cluster.Stop((leader + 2) % 3)
	cluster.Stop(leader)
	if a := admin.call("streams/read", read+local); admin.metric("leader_contact_seconds") < 3 {
		same(t, "a local read soon after", a.get("events.*.id"), "e0")
	}
	for _, d := range transports {
		refused(admin.via(d), "streams/read", read)
		refused(admin.via(d), "events/read", "")
		refused(admin.via(d), "queues/receive", `"queue":"jobs"`)
		refused(admin.via(d).as("kl_made_on_another_node"), "streams/read", read+local)
	}
	for _, tail := range tails {
		tail.expectEnd(t, "0", "Unavailable")
		tail.close()
	}
	refused(admin, "streams/read", read+local)
	refused(admin, "commit", mutations(enqueue("m", "1")))
	same(t, "readiness", admin.send("GET", "/readyz", nil).code, "Unavailable")
	same(t, "liveness", admin.send("GET", "/healthz", nil).code, "")
	same(t, "the status", admin.call("cluster/status", "").get("members.*.name"), "n1 n2 n3")
	calls.Wait()
}

func TestALocalReadWaitsForItsPosition(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	var reads sync.WaitGroup
	for _, d := range transports {
		reads.Go(func() {
			page := admin.via(d).ok("streams/read", `"set":"orders","stream":"o1","consistency":"local","min_position":2`)
			same(t, "the events over "+string(d), page.get("events.*.id"), "e1 e2")
		})
	}
	for _, id := range []string{"e1", "e2"} {
		time.Sleep(20 * time.Millisecond)
		admin.commit(appendTo("o1", id, "1"))
	}
	reads.Wait()
}
