package fsm_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/store"
)

// A harm damages a replica, and returns what puts the bytes back.
type harm func(r *replica) (mend func())

func (r *replica) recordWith(marker string) (number uint64, record []byte) {
	view, err := r.store.View()
	r.must(err)
	defer view.Close()
	for number = 1; ; number++ {
		record, err := view.Record(number)
		if r.must(err); bytes.Contains(record, []byte(marker)) {
			return number, bytes.Clone(record)
		}
	}
}

// replaceRecord puts another event's record, or nothing, in an event's place.
func replaceRecord(marker, with string) harm {
	return func(r *replica) func() {
		number, original := r.recordWith(marker)
		replacement := []byte{}
		if with != "" {
			_, replacement = r.recordWith(with)
		}
		rewrite := func(record []byte) {
			r.must(r.write(func(tx *store.Txn) error { tx.Rewrite(number, record); return nil }))
		}
		rewrite(replacement)
		return func() { rewrite(original) }
	}
}

func replaceValue(key string, value commands.Message) harm {
	return func(r *replica) func() {
		swap := func(value []byte) (old []byte) {
			r.must(r.write(func(tx *store.Txn) (err error) {
				old, err = tx.Get([]byte(key))
				old = bytes.Clone(old)
				tx.Put([]byte(key), value)
				return err
			}))
			return old
		}
		encoded, _ := value.MarshalVT()
		original := swap(encoded)
		if original == nil {
			r.t.Fatalf("no value under %q", key)
		}
		return func() { swap(original) }
	}
}

func flipByte(marker string) harm {
	flipped := "#" + marker[1:]
	return func(r *replica) func() {
		replace := func(from, to string) {
			r.recording = nil
			r.close()
			for path, content := range r.files() {
				r.must(os.WriteFile(path, bytes.ReplaceAll(content, []byte(from), []byte(to)), 0o600))
			}
			r.open()
		}
		replace(marker, flipped)
		return func() { replace(flipped, marker) }
	}
}

func (r *replica) file() []byte {
	r.must(r.store.Checkpoint())
	var all []byte
	files := r.files()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		all = append(all, files[path]...)
	}
	return all
}

func TestDamageIsNeverAShorterHistory(t *testing.T) {
	const (
		log     = `"set":"s","stream":"a"`
		reducer = log + `,"reducer":"r"`
	)
	type request struct{ operation, body string }
	write := func(mutation string) request {
		return request{"commit", `{"command_id":"again","mutations":[{"put_document":{"collection":"c","id":"d","data":1}},` + mutation + `]}`}
	}
	eventReads := []request{
		{"streams/read", `{` + log + `}`},
		{"streams/read", `{` + log + `,"direction":"backward"}`},
		{"streams/replay", `{` + reducer + `,"from_start":true}`},
		{"events/read", `{"sets":["s"],"stream":"a"}`},
	}
	purge := write(`{"purge":{` + log + `,"through":5}}`)
	for name, c := range map[string]struct {
		harm      harm
		reads     []request
		write     request
		pastHoles bool // revisions 4 and 5 are whole
	}{
		"first record removed":  {replaceRecord("event-1", ""), eventReads, purge, true},
		"middle record removed": {replaceRecord("event-3", ""), eventReads, purge, true},
		"last record removed":   {replaceRecord("event-5", ""), eventReads, purge, false},
		"another revision":      {replaceRecord("event-2", "event-3"), eventReads, purge, true},
		"another stream":        {replaceRecord("event-1", "neighbour"), eventReads, purge, true},
		"head past the list":    {replaceValue("h\x02\x01a", &statepb.Head{Generation: 1, Revision: 6, Sequence: 6}), eventReads[:3], write(`{"erase":{` + log + `}}`), false},
		"byte of an event":      {flipByte("event-3"), eventReads, write(`{"append":{` + log + `,"skip_known":true,"events":[{"id":"3","type":"T","data":"event-3"}]}}`), true},
		"byte of a snapshot": {flipByte("folded-state"), []request{{"streams/replay", `{` + reducer + `}`}},
			write(`{"store_snapshot":{` + reducer + `,"expected_version":1,"revision":5,"state":5}}`), true},
		"sequence below the head": {replaceValue("pdefault\x00default\x00default", &statepb.Partition{Id: 2, Sequence: 4}), nil,
			write(`{"append":{` + log + `,"events":[{"type":"T","data":6}]}}`), true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t, t.TempDir())
			defer r.close()
			send := func(q request) commands.Message {
				t.Helper()
				reply, err := r.send(q.operation, q.body)
				r.must(err)
				return reply
			}
			for i := 1; i <= 5; i++ {
				send(request{"commit", fmt.Sprintf(`{"mutations":[{"append":{%s,"events":[{"id":"%d","type":"T","data":"event-%[2]d"}]}}]}`, log, i)})
			}
			// The state is long enough to be stored apart from the heads.
			send(request{"commit", `{"mutations":[{"append":{"set":"s","stream":"b","events":[{"id":"1","type":"T","data":"neighbour"}]}},
				{"store_snapshot":{` + reducer + `,"expected_version":0,"revision":2,"state":"folded-state` + string(bytes.Repeat([]byte{'.'}, 2000)) + `"}}]}`})
			cursor := send(request{"streams/read", `{` + log + `,"limit":3}`}).(*commands.StreamPage).More.Cursor
			whole := r.digest()

			mend := c.harm(r)
			for range 3 {
				before := r.file()
				for _, q := range c.reads {
					if reply, err := r.send(q.operation, q.body); reply != nil || !errors.Is(err, store.ErrCorrupt) {
						t.Fatalf("%s %s: got %v, %v", q.operation, q.body, reply, err)
					}
				}
				if _, err := r.send(c.write.operation, c.write.body); !errors.Is(err, store.ErrCorrupt) {
					t.Fatalf("the write did not stop the replica: %v", err)
				}
				if c.pastHoles {
					page := send(request{"streams/read", `{` + log + `,"cursor":"` + cursor + `"}`}).(*commands.StreamPage)
					if len(page.Events) != 2 || page.Events[1].Id != "5" {
						t.Fatalf("past the hole: %v", page)
					}
				}
				if !bytes.Equal(before, r.file()) {
					t.Fatal("the file changed")
				}
				r.reopen()
			}

			mend()
			if r.digest() != whole {
				t.Fatal("the mended store differs from the whole one")
			}
			for _, q := range c.reads {
				send(q)
			}
			for range 3 {
				if position := send(c.write).(*commands.Receipt).Stamp.Position; position != 7 {
					t.Fatalf("the same command has position %d, want 7", position)
				}
				r.reopen()
			}
		})
	}
}

// Whatever a record holds, reading it gives an event or a report of damage, and no crash.
func FuzzStoredRecord(f *testing.F) {
	r := newReplica(f, f.TempDir())
	defer r.close()
	_, err := r.send("commit", `{"mutations":[{"publish":{"topic":"t","events":[{"id":"e","type":"T","data":"marker"}]}}]}`)
	r.must(err)
	number, record := r.recordWith("marker")
	f.Add(record)
	f.Add([]byte("s01234567\x08\x02"))
	f.Fuzz(func(t *testing.T, record []byte) {
		r.t = t
		r.must(r.write(func(tx *store.Txn) error { tx.Rewrite(number, record); return nil }))
		_, err := r.send("streams/read", `{"topic":"t"}`)
		if err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Fatal(err)
		}
	})
}

func FuzzCursor(f *testing.F) {
	r := newReplica(f, f.TempDir())
	defer r.close()
	_, err := r.send("commit", `{"mutations":[{"publish":{"topic":"t","events":[{"type":"T","data":1},{"type":"T","data":2}]}}]}`)
	r.must(err)
	read := func(cursor string) (*commands.StreamPage, error) {
		return call(r, commands.OpReadStream, &commands.ReadStreamRequest{Log: &commands.Log{Topic: "t"}, Limit: 1, Cursor: cursor})
	}
	page, err := read("")
	r.must(err)
	issued := page.More.Cursor
	for i := range issued {
		f.Add(issued[:i] + "x" + issued[i+1:])
	}
	f.Fuzz(func(t *testing.T, cursor string) {
		r.t = t
		// Base64 decoders skip line ends.
		plain := string(bytes.ReplaceAll(bytes.ReplaceAll([]byte(cursor), []byte("\n"), nil), []byte("\r"), nil))
		if _, err := read(cursor); (err == nil) != (cursor == "" || plain == issued) || errors.Is(err, store.ErrCorrupt) {
			t.Fatalf("cursor %q: %v", cursor, err)
		}
	})
}
