package fsm_test

import (
	"fmt"
	"io"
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
}
