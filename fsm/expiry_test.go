package fsm_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/snapshot"
)

func (r *replica) backupBytes() int64 {
	view, err := r.store.View()
	r.must(err)
	defer view.Close()
	size, err := snapshot.Write(io.Discard, view)
	r.must(err)
	return size
}

func TestExpiredReceiptsLeaveNothing(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	round := func() int64 {
		for i := range 500 {
			id := commands.ExpiringID(r.now.Add(time.Duration(1+i%20)*time.Second), fmt.Sprint(i))
			_, err := r.send("commit", fmt.Sprintf(`{"command_id":%q,"mutations":[{"put_document":{"collection":"c","id":"d","data":1}}]}`, id))
			if r.must(err); i == 250 {
				r.must(r.store.Checkpoint())
			}
		}
		for range 25 {
			r.now = r.now.Add(time.Second)
			r.runChores()
		}
		return r.backupBytes()
	}
	if first, second := round(), round(); second > first+10 || first > 1000 {
		t.Errorf("a backup has %d bytes after 500 commands, and %d after as many more", first, second)
	}
	r.must(r.store.Checkpoint())
	if stats := r.store.Stats(); stats.FileBytes-stats.DeadBytes > 2000 {
		t.Errorf("the store keeps %d bytes", stats.FileBytes-stats.DeadBytes)
	}
}

func TestReceiptsThatExpireBeforeACheckpointNeverReachTheDisk(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	entry := make([][]byte, 2000)
	for i := range entry {
		call, err := r.prepare(commands.OpCommit.Operation, &commands.CommitRequest{
			Meta:      &commands.Meta{CommandId: commands.NewExpiringID(r.now.Add(10 * time.Second))},
			Mutations: []*commands.Mutation{{PutDocument: &commands.PutDocument{Collection: "c", Id: "d", Data: []byte("1")}}},
		})
		r.must(err)
		entry[i] = r.encode(call, "")
	}
	before := r.store.Stats().WrittenBytes
	_, err := r.apply(entry...)
	r.must(err)
	r.now = r.now.Add(16 * time.Second)
	r.runChores()
	r.must(r.store.Checkpoint())
	if written := r.store.Stats().WrittenBytes - before; written > 2000 {
		t.Errorf("%d bytes were written", written)
	}
}

func TestRefreshingAWideFeedStoresLittle(t *testing.T) {
	o := newOffice(t)
	list := func(count int, format string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ",")
	}
	o.ask("event-feeds/open", `{"feed":"f","sources":[%s],"partitions":[%s]}`, list(50, `{"set":"s%d"}`), list(1000, `"p%d"`))
	before := o.backupBytes()
	for range 3 {
		o.ask("event-feeds/refresh", `{"feed":"f"}`)
	}
	if grown := o.backupBytes() - before; grown > 1000 {
		t.Errorf("three refreshes stored %d bytes", grown)
	}
}
