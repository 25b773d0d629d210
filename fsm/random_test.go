package fsm_test

import (
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

// TestNoValidRequestStopsAReplica sends requests that are made up from the catalog alone, with
// extreme values among them. One that failed in Apply would stop every node, at every start. A
// second replica gets the same commands in larger entries, and must reach the same state.
func TestNoValidRequestStopsAReplica(t *testing.T) {
	succeeded := map[string]bool{}
	var operations []*commands.Operation
	for _, op := range commands.Operations() {
		if op.Kind == commands.KindRead || op.Kind == commands.KindWrite {
			operations = append(operations, op)
		}
	}
	// Some operations need luck to succeed, and each new field changes what the seeds give.
	untried := func(op *commands.Operation) bool { return !succeeded[op.Name] }
	for seed := uint64(0); seed < 4 || seed < 40 && slices.ContainsFunc(operations, untried); seed++ {
		d := &dice{Rand: rand.New(rand.NewPCG(seed, 0)), replica: newReplica(t, t.TempDir()), seen: map[string][]string{}}
		other := newReplica(t, t.TempDir())
		for step := range 4000 {
			op := pick(d, pick(d, operations...), pick(d, operations...), commands.OpCommit.Operation, commands.OpCommit.Operation,
				pick(d, commands.OpReceiveQueue.Operation, commands.OpReceiveGroup.Operation, commands.OpOfferEventFeed.Operation))
			request := d.request(op)
			sent, _ := commands.EncodeJSON(request)
			err := d.try(op, request)
			if err != nil && commands.AsProblem(err) == nil {
				t.Fatalf("seed %d, step %d: %s %s: %v", seed, step, op.Name, sent, err)
			}
			succeeded[op.Name] = succeeded[op.Name] || err == nil
			if step%20 == 19 {
				_, err := other.apply(d.entry...)
				d.must(err)
				d.entry, d.now = nil, d.now.Add(pick(d, 1, time.Second, time.Minute, 13*time.Hour))
				other.now = d.now
				d.runChores()
				other.runChores()
			}
			if step%1000 == 999 {
				pick(d, other.reopen, other.install)()
			}
		}
		if d.digest() != other.digest() {
			t.Fatalf("seed %d: the replicas differ", seed)
		}
		d.close()
		other.close()
	}
	for _, op := range operations {
		if !succeeded[op.Name] {
			t.Errorf("%s never succeeded, so too little of it was tried", op.Name)
		}
	}
}

// dice makes up requests for a replica.
type dice struct {
	*rand.Rand
	*replica
	seen  map[string][]string // values from the latest replies, by the name of their field
	offer string              // the token of the latest offer
	entry [][]byte            // the latest commands
}

func pick[T any](d *dice, among ...T) T { return among[d.IntN(len(among))] }

var reusable = regexp.MustCompile(`"(token|cursor|id|command_id|due)":"([^"\\]+)"`)

func (d *dice) try(op *commands.Operation, request commands.Request) error {
	if d.principal = "admin"; !op.Admin && d.keys["a"] != "" && d.IntN(5) == 0 {
		d.principal = "a"
	}
	call, err := d.prepare(op, request)
	d.must(err)
	reply, err := d.do(op, request)
	if create, ok := request.(*commands.CreateKeyRequest); ok {
		d.entry = append(d.entry, d.encode(call, d.keys[create.Principal]))
	} else if op.Kind == commands.KindWrite {
		d.entry = append(d.entry, d.encode(call, ""))
	}
	if err != nil {
		return err
	}
	if offer, ok := reply.(*commands.Offer); ok && offer.Token != "" {
		d.offer = offer.Token
	}
	encoded, err := commands.EncodeJSON(reply)
	for _, match := range reusable.FindAllStringSubmatch(string(encoded), 4) {
		seen := append(d.seen[match[1]], match[2])
		d.seen[match[1]] = seen[max(len(seen)-4, 0):]
	}
	return err
}

func (d *dice) request(op *commands.Operation) commands.Request {
	for {
		request := op.NewRequest()
		d.fill(request.ProtoReflect())
		if _, err := d.prepare(op, request); err == nil {
			return request
		}
	}
}

func (d *dice) fill(m protoreflect.Message) {
	fields, name := m.Descriptor().Fields(), m.Descriptor().Name()
	only := pick(d, 0, 1, 4, 6, 7, d.IntN(fields.Len()), d.IntN(fields.Len())) // Most mutations add or settle work.
	for i := range fields.Len() {
		field := fields.Get(i)
		rule := schema.RuleOf(field)
		switch {
		case name == "Mutation" && i != only:
		case name == "Meta" && d.IntN(40) > 0:
		case name != "Mutation" && name != "Meta" && !rule.GetRequired() && !rule.GetEmbed() && field.Name() != "data" && d.IntN(3) > 0:
		case field.IsList():
			for list := m.Mutable(field).List(); list.Len() == 0 || d.IntN(3) == 0; {
				list.Append(d.value(field, list.NewElement()))
			}
		default:
			m.Set(field, d.value(field, m.NewField(field)))
		}
	}
}

func (d *dice) value(field protoreflect.FieldDescriptor, empty protoreflect.Value) protoreflect.Value {
	most := schema.RuleOf(field).GetMax()
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(d.text(field))
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(pick(d, `null`, `{}`, `[]`, `{"a":1e999999999999999999999}`, `{"a":[{"\u0061":"\u0000"},[]],"":-0}`, `{"a":"a"}`, `"a"`)))
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(true)
	case protoreflect.Int32Kind:
		return protoreflect.ValueOfInt32(pick[int32](d, -9, -1, 1, 9, math.MinInt32))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOfUint32(pick(d, 0, 1, 1, 2, 3, uint32(most), math.MaxUint32))
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOfUint64(pick(d, 0, 1, 2, d.Uint64N(8), d.Uint64N(100), math.MaxInt64, math.MaxUint64))
	}
	switch empty.Message().Interface().(type) {
	case *durationpb.Duration:
		length := pick(d, 0, 1, time.Second, time.Hour, time.Duration(most)*time.Second, commands.MaxDuration, math.MaxInt64)
		return protoreflect.ValueOfMessage(durationpb.New(length).ProtoReflect())
	case *timestamppb.Timestamp:
		listed, _ := time.Parse(time.RFC3339, pick(d, append(d.seen["due"], "9999-12-31T23:59:59.999999999Z")...))
		last := time.Date(commands.MaxYear+1, 1, 1, 0, 0, 0, -1, time.UTC)
		at := pick(d, time.Time{}, time.Unix(1, 0), d.now.Add(-time.Hour), d.now, d.now.Add(time.Second), d.now.Add(time.Hour), last, listed)
		return protoreflect.ValueOfMessage(timestamppb.New(at).ProtoReflect())
	}
	d.fill(empty.Message())
	return empty
}

func (d *dice) text(field protoreflect.FieldDescriptor) string {
	name := string(field.Name())
	if allowed := schema.RuleOf(field).GetOneOf(); allowed != nil {
		return pick(d, allowed...)
	}
	if field.FullName() == "keyload.v1.AckFeedRequest.token" && d.offer != "" {
		return d.offer
	}
	if name == "name" && field.Parent().Name() != "DeleteResourceRequest" && strings.HasPrefix(string(field.Parent().Name()), "Delete") {
		return pick(d, "default", "a")
	}
	if seen := d.seen[strings.Replace(name, "ids", "id", 1)]; seen != nil && d.IntN(8) > 0 {
		return pick(d, seen...)
	}
	switch name {
	case "protected":
		return pick(d, "/data", "/headers/*", "/data/a", "/data/*/*/a", "/data/", "/")
	case "unique", "pointer", "fields":
		return pick(d, "/a", "/a/0", "/", "/*")
	case "cron":
		return pick(d, "@daily", "0 0 29 2 *", "7 */5 L * 5#L", "*/20 0 0 * * *")
	case "time_zone":
		return pick(d, "UTC", "Australia/Lord_Howe")
	case "resource":
		return pick(d, "*", "a")
	}
	return pick(d, "a", "a", "a", "a", "a", "b", strings.Repeat("é", commands.MaxNameBytes/2))
}
