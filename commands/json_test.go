package commands_test

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

// messageTypes makes each request and reply.
var messageTypes = func() (all []func() commands.Message) {
	for _, op := range commands.Operations() {
		all = append(all, func() commands.Message { return op.NewRequest() }, op.NewReply)
	}
	return all
}()

// fill sets some fields of a message, at any depth.
func fill(t *rapid.T, m protoreflect.Message) {
	switch known := m.Interface().(type) {
	case *timestamppb.Timestamp:
		known.Seconds = rapid.Int64Range(-62135596800, 253402300799).Draw(t, "seconds")
		known.Nanos = rapid.Int32Range(0, 999).Draw(t, "digits") * rapid.SampledFrom([]int32{1, 1e3, 1e6}).Draw(t, "unit")
		return
	case *durationpb.Duration:
		proto.Merge(known, durationpb.New(time.Duration(rapid.Int64Range(-1e18, 1e18).Draw(t, "nanoseconds"))))
		return
	}
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case rapid.Bool().Draw(t, "unset"):
		case field.IsList():
			for range rapid.IntRange(1, 2).Draw(t, "items") {
				list := m.Mutable(field).List()
				list.Append(value(t, field, list.NewElement()))
			}
		default:
			m.Set(field, value(t, field, m.NewField(field)))
		}
	}
}

func value(t *rapid.T, field protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOf(rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-z<>&"\\\n\x7f\x{2028}é]*`)).Draw(t, "text"))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf([]byte(rapid.SampledFrom([]string{`null`, `{}`, `[]`, `""`, `1e400`, `{"a":"<\u00e9>,"}`}).Draw(t, "payload")))
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(rapid.Bool().Draw(t, "bool"))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(rapid.Int32().Draw(t, "number"))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOf(rapid.Uint32().Draw(t, "number"))
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOf(rapid.Uint64().Draw(t, "number"))
	}
	fill(t, blank.Message())
	return blank
}

// withEmbedded makes an embedded message that is absent equal to one that is empty, as in JSON.
func withEmbedded(m protoreflect.Message) proto.Message {
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case field.Message() == nil:
		case field.IsList():
			for j := range m.Get(field).List().Len() {
				withEmbedded(m.Get(field).List().Get(j).Message())
			}
		case m.Has(field) || schema.RuleOf(field).GetEmbed():
			withEmbedded(m.Mutable(field).Message())
		}
	}
	return m.Interface()
}

func TestJSONKeepsEveryFieldAndKnowsItsSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, newMessage := range messageTypes {
			sent, got := newMessage(), newMessage()
			fill(t, sent.ProtoReflect())
			encoded := commands.AppendJSON(nil, sent)
			if size := commands.SizeJSON(sent); size != len(encoded) {
				t.Fatalf("%s has %d bytes, not %d", encoded, len(encoded), size)
			}
			if err := commands.DecodeJSON(encoded, got); err != nil || !proto.Equal(withEmbedded(got.ProtoReflect()), withEmbedded(sent.ProtoReflect())) {
				t.Fatalf("%s came back as %v, %v", encoded, got, err)
			}
		}
	})
}

func TestTheJSONOfEachKindOfField(t *testing.T) {
	deliveries := &commands.EventDeliveries{
		Stamp:      &commands.Stamp{CommandId: "<é>\"\n\x01\xff", Position: math.MaxUint64, Time: timestamppb.New(time.Date(2027, 1, 2, 9, 0, 0, 120e6, time.UTC))},
		Deliveries: []*commands.EventDelivery{{Event: &commands.Event{Data: []byte(`"\u00e9"`), Erased: true}, Attempt: 2}, nil},
		Lease:      durationpb.New(90500 * time.Millisecond), Incomplete: new(false),
	}
	want := `{"command_id":"<é>\"\n\u0001�","position":18446744073709551615,"time":"2027-01-02T09:00:00.12Z","deliveries":[` +
		`{"event":{"generation":0,"revision":0,"sequence":0,"schema_version":0,"data":"\u00e9","erased":true,"redacted":false},"attempt":2},null],` +
		`"lease":"90.5s","incomplete":false}`
	if got := commands.AppendJSON([]byte("1,"), deliveries); string(got) != "1,"+want || commands.SizeJSON(deliveries) != len(want) {
		t.Errorf("got %s, said to have %d bytes", got, commands.SizeJSON(deliveries))
	}
}

func TestDurationsArePrintedExactly(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0s", time.Minute: "60s", 1344 * time.Millisecond: "1.344s", 1: "0.000000001s", -time.Second / 2: "-0.5s",
		commands.MaxDuration - 1: "3153599999.999999999s",
	} {
		if got := commands.AppendJSON(nil, &commands.Retry{Lease: durationpb.New(d)}); string(got) != `{"lease":"`+want+`"}` {
			t.Errorf("%d ns are printed as %s", d, got)
		}
	}
}

func TestEncodeJSONChecksPayloads(t *testing.T) {
	if got, err := commands.EncodeJSON(&commands.UniqueValue{Value: []byte("[ 1,\n\"\\u00e9\" ]")}); string(got) != `{"pointer":"","value":[1,"\u00e9"]}` {
		t.Errorf("got %s, %v", got, err)
	}
	if got, err := commands.EncodeJSON(&commands.UniqueValue{Value: []byte("{")}); err == nil {
		t.Errorf("got %s", got)
	}
}

func FuzzDecodeJSON(f *testing.F) {
	f.Add(uint8(0), []byte(putOf(`{"a":[1,2]}`)))
	f.Add(uint8(0), []byte(commitOf(`{"enqueue":{"qu\u0065ue":"\n","delay":"1.5s","due":"2027-01-02T09:00:00+01:00","skip_known":true}},null`)))
	f.Add(uint8(1), []byte(`{"position":18446744073709551615,"results":[{"cancelled":false,"skipped":null}]}`))
	f.Fuzz(func(t *testing.T, number uint8, body []byte) {
		newMessage := messageTypes[int(number)%len(messageTypes)]
		m, input := newMessage(), bytes.Clone(body)
		if err := commands.DecodeJSON(input, m); err != nil {
			if commands.AsProblem(err) == nil {
				t.Fatalf("%v is no problem", err)
			}
			return
		}
		if !jsontext.Value(body).IsValid() {
			t.Fatal("accepted what is not JSON")
		}
		clear(input) // The message must not point into it.
		if encoded := commands.AppendJSON(nil, m); !jsontext.Value(encoded).IsValid() {
			t.Fatalf("it became %s", encoded)
		}
	})
}
