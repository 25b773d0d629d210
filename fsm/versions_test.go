package fsm_test

import (
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/wire"
)

// unknownField is field 999, a number.
var unknownField = protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1)

func within(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func TestAnythingUnknownStopsTheReplica(t *testing.T) {
	r := newReplica(t, t.TempDir())
	defer r.close()
	write := r.encodeJSON("commit", `{"mutations":[{"put_document":{"collection":"c","id":"a","data":1}}]}`)
	chore := fsm.Found(r.identity("first"))
	grow := func(more []byte) func(*statepb.Command) {
		return func(c *statepb.Command) { c.Request = slices.Concat(c.Request, more) }
	}
	for name, c := range map[string]struct {
		command []byte
		change  func(*statepb.Command)
	}{
		"a later version":      {write, func(c *statepb.Command) { c.Version = fsm.Version + 1 }},
		"an operation":         {write, func(c *statepb.Command) { c.Operation = 999 }},
		"a read":               {write, func(c *statepb.Command) { c.Operation = commands.OpGetQueue.Number }},
		"a field of a command": {slices.Concat(write, unknownField), func(*statepb.Command) {}},
		"a field of a request": {write, grow(unknownField)},
		"a field deep within":  {write, grow(within(2, within(4, slices.Concat(within(1, []byte("c")), within(2, []byte("a")), unknownField))))},
		"a kind of mutation":   {write, grow(within(2, within(999, nil)))},
		"a field of a chore":   {chore, grow(unknownField)},
	} {
		var command statepb.Command
		r.must(command.UnmarshalVTUnsafe(c.command))
		c.change(&command)
		if _, err := r.apply(wire.AppendMessage(nil, &command)); !errors.Is(err, store.ErrFormat) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := r.applyEntry(logentry.Entry{Version: fsm.Version + 1}); !errors.Is(err, store.ErrFormat) {
		t.Errorf("an entry of a later version: got %v", err)
	}
}

func TestACommandIsUnknownInAnEntryOfAnEarlierVersion(t *testing.T) {
	r := emptyReplica(t, t.TempDir())
	defer r.close()
	var command statepb.Command
	r.must(command.UnmarshalVTUnsafe(fsm.Found(r.identity("first"))))
	command.Version = 2
	if _, err := r.applyEntry(logentry.Entry{Version: 1, Commands: [][]byte{wire.AppendMessage(nil, &command)}}); !errors.Is(err, store.ErrFormat) {
		t.Errorf("got %v", err)
	}
}
