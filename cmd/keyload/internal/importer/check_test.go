package importer_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/commands"
)

// sent gives what an import would commit: a line for each event, and the count of system records.
func sent(r io.Reader, options importer.Options) (events []string, system int, err error) {
	plan, err := importer.Check(r, options)
	if err != nil {
		return nil, 0, err
	}
	defer plan.Close()
	_, err = plan.Send(context.Background(), func(_ context.Context, request *commands.CommitRequest) (*commands.Receipt, error) {
		if err := commands.OpCommit.Check(request); err != nil {
			return nil, fmt.Errorf("a checked file made a bad commit: %v", err) //nolint:errorlint // It must not pass for a refusal.
		}
		for _, m := range request.Mutations {
			log := m.Append.GetSet() + "/" + m.Append.GetStream()
			if m.Publish != nil {
				log = m.Publish.Topic
			}
			for _, event := range slices.Concat(m.Append.GetEvents(), m.Publish.GetEvents()) {
				encoded, _ := commands.EncodeJSON(event)
				short := strings.NewReplacer(`,"schema_version":1`, "", `,"erased":false`, "").Replace(string(encoded))
				events = append(events, log+" "+short)
			}
		}
		return &commands.Receipt{}, nil
	}, func(importer.Counts) {})
	if err == nil && len(events) != plan.Events {
		err = fmt.Errorf("sent %d of %d events", len(events), plan.Events)
	}
	return events, plan.System, err
}

var samples = []struct {
	name, format, input, want string
	system                    int
}{
	{
		name: "as export writes it",
		input: `{"set":"orders","stream":"o1","generation":2,"revision":7,"sequence":90,"time":"2027-01-02T09:00:00Z","id":"a","type":"Placed","schema_version":3,"occurred":"2020-05-01T12:00:00.5+02:00","data":{"z":1.10,"a":"\u00e9}","n":12345678901234567890},"headers":{"h":1},"erased":false,"redacted":false}
{"topic":"news","id":"b","type":"Said","key":"k","data":null,"headers":null,"occurred":"2020-05-01 12:00:00+0130"}
{"set":"orders","stream":"o1","id":"c","type":"Paid","erased":true}`,
		want: `orders/o1 {"id":"a","type":"Placed","data":{"z":1.10,"a":"\u00e9}","n":12345678901234567890},"headers":{"h":1},"schema_version":3,"occurred":"2020-05-01T10:00:00.5Z"}
news {"id":"b","type":"Said","data":null,"key":"k","occurred":"2020-05-01T10:30:00Z"}
orders/o1 {"id":"c","type":"Paid","erased":true}`,
	},
	{
		name: "pages of the HTTP feed", format: "kurrentdb", system: 4,
		input: `{"title":"All events","links":[{"uri":"http://db:2113/streams/%24all","relation":"self"}],"entries":[
 {"eventId":"u2","eventType":"Paid","eventNumber":1,"data":"{\n  \"cents\": 9007199254740993\n}","streamId":"order-12-b","isJson":true,"isMetaData":false,"positionEventNumber":1,"positionStreamId":"order-12-b","id":"http://db:2113/streams/order-12-b/1","updated":"2021-03-04T05:06:08.123456Z","summary":"Paid"},
 {"eventId":"u1","eventType":"Placed","eventNumber":0,"data":"{}","streamId":"order-12-b","isJson":true,"positionStreamId":"$ce-order","updated":"2021-03-04T05:06:07.9Z","summary":"$>"},
 {"title":"0@gone-1","id":"http://db:2113/streams/gone-1/0","summary":"$>"},
 {"eventId":"u1","eventType":"Placed","eventNumber":0,"data":"{}","metaData":"{\"$correlationId\": \"c1\"}","streamId":"order-12-b","isJson":true,"isMetaData":true,"positionStreamId":"order-12-b","updated":"2021-03-04T05:06:07Z","summary":"Placed"},
 {"eventId":"u0","eventType":"$metadata","eventNumber":0,"data":"{\"$maxAge\":1}","streamId":"$$order-12-b","isJson":true}]}
{"entries":[]}
{"eventId":"u3","eventType":"Joined","eventNumber":4,"streamId":"people","isJson":true,"isRedacted":true,"data":"\ufffd"}
{"eventId":"u4","eventType":"$streamDeleted","eventNumber":9223372036854775807,"streamId":"people","isJson":false}`,
		want: `order/order-12-b {"id":"u1","type":"Placed","data":{},"headers":{"$correlationId":"c1"},"occurred":"2021-03-04T05:06:07Z"}
order/order-12-b {"id":"u2","type":"Paid","data":{"cents":9007199254740993},"occurred":"2021-03-04T05:06:08.123456Z"}
people/people {"id":"u3","type":"Joined","erased":true}`,
	},
	{
		name: "from the Node.js client", format: "kurrentdb", system: 1,
		input: `{"event":{"streamId":"cart-1","id":"u1","revision":"0","type":"Opened","data":"{not json","metadata":{"m":1},"isJson":true,"created":"2024-01-01T00:00:00.001Z","position":{"commit":"5","prepare":"5"}},"commitPosition":"5"}
{"event":{"streamId":"cart-1","id":"u1","revision":"0","type":"Opened","data":"{not json","isJson":true},"link":{"streamId":"$ce-cart","type":"$>"}}
{"streamId":"cart-1","id":"u2","revision":1,"type":"Closed","data":{"a":1},"isJson":true}`,
		want: `cart/cart-1 {"id":"u1","type":"Opened","data":"{not json","headers":{"m":1},"occurred":"2024-01-01T00:00:00.001Z"}
cart/cart-1 {"id":"u2","type":"Closed","data":{"a":1}}`,
	},
	{
		name: "rows of the table and of the functions", format: "message-db", system: 2,
		input: `{"global_position":1,"position":0,"time":"2022-02-03T04:05:06.789012","stream_name":"account-1","type":"Opened","data":{"limit": 1.50},"metadata":null,"id":"m1"}
{"id":"m2","stream_name":"account:command-1","type":"Deposit","position":0,"global_position":2,"data":"{\"n\": 5}","metadata":"{\"replyStreamName\": \"r\"}","time":"2022-02-03 04:05:07+01"}
{"id":"m3","stream_name":"account:command+position-w1","type":"Recorded","position":0,"data":{"position":2}}
{"id":"m4","stream_name":"account:snapshot-1","type":"Recorded","position":0,"data":{}}
{"id":"m5","streamName":"account-1","type":"Recorded","position":"1","globalPosition":"5","data":null}
{"id":"m6","stream_name":"account-1","type":"Noted","position":2,"data":"42"}`,
		want: `account/account-1 {"id":"m1","type":"Opened","data":{"limit":1.50},"occurred":"2022-02-03T04:05:06.789012Z"}
account:command/account:command-1 {"id":"m2","type":"Deposit","data":{"n":5},"headers":{"replyStreamName":"r"},"occurred":"2022-02-03T03:05:07Z"}
account/account-1 {"id":"m5","type":"Recorded","data":null}
account/account-1 {"id":"m6","type":"Noted","data":"42"}`,
	},
	{
		name: "a batch", format: "cloudevents",
		input: `[{"specversion":"1.0","id":"c1","source":"/shop","type":"placed","subject":"order-9","time":"2018-04-05T17:31:00Z","traceparent":"00-ab","data":{"n":1e3}},
{"specversion":"1.0","id":"c2","source":"/shop","type":"tick","subject":null,"time":null,"partitionkey":"p"},
{"specversion":"1.0","id":"c3","source":"/shop","type":"raw","datacontenttype":"application/x+json; charset=utf-8","data_base64":"eyJhIjogMX0="},
{"specversion":"1.0","id":"c4","source":"/shop","type":"text","datacontenttype":"text/plain","data":"{}"}]`,
		want: `order/order-9 {"id":"c1","type":"placed","data":{"n":1e3},"headers":{"specversion":"1.0","source":"/shop","traceparent":"00-ab"},"occurred":"2018-04-05T17:31:00Z"}
/shop {"id":"c2","type":"tick","data":null,"headers":{"specversion":"1.0","source":"/shop","partitionkey":"p"},"key":"p"}
/shop {"id":"c3","type":"raw","data":{"a":1},"headers":{"specversion":"1.0","source":"/shop","datacontenttype":"application/x+json; charset=utf-8"}}
/shop {"id":"c4","type":"text","data":"{}","headers":{"specversion":"1.0","source":"/shop","datacontenttype":"text/plain"}}`,
	},
}

func TestFormats(t *testing.T) {
	for _, sample := range samples {
		t.Run(sample.format+" "+sample.name, func(t *testing.T) {
			events, system, err := sent(strings.NewReader(sample.input), importer.Options{Format: sample.format})
			if got := strings.Join(events, "\n"); err != nil || got != sample.want || system != sample.system {
				t.Errorf("got %v, %d system records and\n%s\nwant %d and\n%s", err, system, got, sample.system, sample.want)
			}
		})
	}
}

func TestSetOverridesTheCategory(t *testing.T) {
	input := `{"specversion":"1.0","id":"c","source":"/s","type":"t","subject":"6f35-4c1e"}`
	events, _, err := sent(strings.NewReader(input), importer.Options{Format: "cloudevents", Set: "carts"})
	if err != nil || !strings.HasPrefix(events[0], "carts/6f35-4c1e ") {
		t.Errorf("got %q, %v", events, err)
	}
}

func record(stream, id, data string) string {
	return fmt.Sprintf(`{"set":"s","stream":%q,"id":%q,"type":"T","data":%s}`+"\n", stream, id, data)
}

func gzipped(text string) string {
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return buffer.String()
}

func TestFaultsNameTheirLine(t *testing.T) {
	good := record("a", "1", "1")
	var many, ordered strings.Builder
	for i := range 20_000 {
		many.WriteString(record("a", fmt.Sprint(i), `"payload"`))
		fmt.Fprintf(&ordered, `{"id":"%d","stream_name":"a-1","type":"T","position":%[1]d,"data":{}}`+"\n", i)
	}
	packed := gzipped(good + good)
	wide, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(good + good + record("a", "2", `"payload?"`) + good)
	for _, c := range []struct{ format, input, want string }{
		{"", good + "\n" + `{"set":"s","stream":"a","type":"T","data":{"payload":}}`, "line 3: the record is not valid JSON at byte 53"},
		{"", "[\n{\n\"set\":\"s\",\n\"stream\":a}]", "line 2: the record is not valid JSON at byte 22 (on line 4)"},
		{"", `{"set":"s","stream":"a","type":"T","data":{"payload":1}` + "\n" + many.String(), "line 1: the record is not valid JSON at byte 56 (on line 2)"},
		{"", good + `{"set":"s","stream":"a","type":"T","data":"payload}` + "\n" + good, "line 2: the record is not valid JSON"},
		{"", good + good[:20], "line 2: the record is not valid JSON: it ends too soon"},
		{"", "[" + good + "," + good, "line 3: the array is never closed"},
		{"", good + "id,type,payload\n", "line 2: a record must be a JSON object"},
		{"", "[[" + good + "]]", "line 1: a record must be a JSON object"},
		{"", packed[:len(packed)-3], "line 3: the file is damaged or cannot be read"},
		{"", `{"set":"s","stream":"a","type":"T","payload":1}`, "line 1: payload is not a known field; check its spelling, or name the file's format with --format"},
		{"", `{"set":"s","stream":"a","data":1}`, "line 1: type is required"},
		{"", `{"set":"s","stream":"a","type":"T"}`, "line 1: data is required"},
		{"", `{"set":"s","stream":"a\u0007","type":"T","data":1}`, "line 1: stream must not hold control characters"},
		{"", `{"set":"s","topic":"a","type":"T","data":1}`, "line 1: a record needs either set and stream, or topic"},
		{"", `{"topic":"a","type":"T","data":1,"id":7}`, "line 1: id must be a string"},
		{"", `{"topic":"a","type":"T","data":1,"occurred":"2024-01-02T09:00:00"}`, "line 1: occurred must be a time with its zone"},
		{"", `{"topic":"a","type":"T","data":1,"erased":true}`, "line 1: the event is erased, and so can have no data"},
		{"", `{"topic":"a","type":"T","data":{},"redacted":true}`, "line 1: the event is redacted"},
		{"", `{"topic":"a","type":"T","data":{},"partition":"p"}`, "line 1: partition is not a field of a record"},
		{"", record("a", "1", `{"k":1,"k":2}`), "line 1: the record has a duplicate key"},
		{"", record("a", "1", "\"payload\xff\""), "line 1: the record is not valid UTF-8"},
		{"", strings.Replace(wide, "\x00?", "\xd8\x3d", 1), "line 3: the file is damaged or cannot be read (its UTF-16 holds half a character)"},
		{"", good + record("a", "2", `"payload\ud83d"`), "line 2: the record is not valid JSON at byte"},
		{"", `{"topic":"\ude00","type":"T","data":1}`, "line 1: the record is not valid JSON at byte"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","data":"\"\ud83d\""}`, "line 1: the record is not valid JSON at byte"},
		{"", record("a", "1", `"`+strings.Repeat("x", 1<<20)+`"`), "line 1: data is larger than 1048576 bytes"},
		{"", good + record("a", "2", `"`+strings.Repeat("x", 33<<20)+`"`), "line 2: the record is longer than 32 MiB"},
		{"", many.String() + record("b", "7", "2") + record("a", "7", "2"), "line 20002: line 8 has the same ID in the same stream or topic, with other content"},
		{"message-db", ordered.String() + `{"id":"x","stream_name":"a-1","type":"T","position":3,"data":{}}`, "line 20001: event 3 of a stream follows its event 19999, on line 20000"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T","data":{},"metadata":[1]}`, "line 1: headers must be a JSON object"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T"}`, "line 1: the row lacks stream_name or data"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T","data":{},"time":"3 Feb"}`, "line 1: time must be a time with"},
		{"kurrentdb", `{"eventId":"2","eventType":"T","eventNumber":1,"streamId":"a","data":"{}"}` + "\n" + `{"eventId":"1","eventType":"T","eventNumber":0,"streamId":"a","data":"{}"}`, "line 2: event 0 of a stream follows its event 1"},
		{"kurrentdb", `{"entries":[{"title":"0@a","summary":"T"}]}`, "line 1: entries[0]: the record lacks streamId or eventType"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","isJson":true}`, "line 1: the record has no data"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","isJson":false,"data":"payload"}`, "line 1: the event's data is not JSON"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","isJson":true,"data":"payload"}`, "line 1: data is not valid JSON"},
		{"cloudevents", `{"specversion":"0.3","id":"1","source":"s","type":"T"}`, `line 1: specversion must be "1.0"`},
		{"cloudevents", `{"specversion":"1.0","source":"s","type":"T"}`, "line 1: a CloudEvent needs id and source"},
		{"cloudevents", `{"specversion":"1.0","id":"1","source":"s","type":"T","data_base64":"AAEC"}`, "line 1: data_base64 holds binary data"},
	} {
		_, _, err := sent(strings.NewReader(c.input), importer.Options{Format: c.format})
		if err == nil || !strings.HasPrefix(err.Error(), c.want) || strings.Count(err.Error(), "payload") > strings.Count(c.want, "payload") {
			t.Errorf("%.80q\n got %v\nwant %s", c.input, err, c.want)
		}
	}
}

// Records are decoded into memory that earlier ones have used.
func TestARecordKeepsNothingOfAnother(t *testing.T) {
	const three = `{"set":"s","stream":"a","id":"1","type":"T","data":[1,2],"headers":{"h":1},"schema_version":2,"occurred":"2020-01-01T00:00:00Z"}
{"topic":"t","id":"2","type":"T","key":"k","erased":true}
{"set":"s","stream":"b","id":"3","type":"T","data":3}
`
	want := slices.Repeat([]string{
		`s/a {"id":"1","type":"T","data":[1,2],"headers":{"h":1},"schema_version":2,"occurred":"2020-01-01T00:00:00Z"}`,
		`t {"id":"2","type":"T","key":"k","erased":true}`,
		`s/b {"id":"3","type":"T","data":3}`,
	}, 10_000)
	if got, _, err := sent(strings.NewReader(strings.Repeat(three, 10_000)), importer.Options{}); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %d events, which start with %q, and %v", len(got), got[:min(len(got), 3)], err)
	}
}

func TestMadeIDsAreStable(t *testing.T) {
	const tick = `{"topic":"t","type":"Tick","data":{}}` + "\n"
	events, _, err := sent(strings.NewReader(tick+tick), importer.Options{})
	want := []string{`t {"id":"4217e153f288aa563fa76c593913f218","type":"Tick","data":{}}`, `t {"id":"5692475659274241bc5b9c503cce4a75","type":"Tick","data":{}}`}
	if err != nil || !slices.Equal(events, want) {
		t.Errorf("got %q, %v", events, err)
	}
	if grown, _, _ := sent(strings.NewReader(tick+tick+tick), importer.Options{}); !slices.Equal(grown[:2], want) {
		t.Errorf("a file that has grown starts with %q", grown[:2])
	}
}

func TestHowAFileIsSavedChangesNothing(t *testing.T) {
	payloads := rapid.SampledFrom([]string{`1.50`, `"}\\"`, `"\"{["`, `"é\u00e9"`, `{"a":[{},{"b":{}}]}`, `[]`, `null`, `"` + strings.Repeat("x", 100_000) + `"`})
	rapid.Check(t, func(t *rapid.T) {
		var clean, saved []string
		pretty := rapid.Bool().Draw(t, "pretty")
		for _, data := range rapid.SliceOfN(payloads, 0, 8).Draw(t, "payloads") {
			value := jsontext.Value(`{"topic":"t","type":"T","data":` + data + `}`)
			if clean = append(clean, string(value)); pretty {
				_ = value.Indent()
			}
			saved = append(saved, string(value))
		}
		text := strings.Join(saved, rapid.SampledFrom([]string{"\n", "\n\n \t\n", "", "\n\ufeff"}).Draw(t, "between"))
		if rapid.Bool().Draw(t, "array") {
			text = "[\n" + strings.Join(saved, ",\n") + "\n]\n"
		}
		if rapid.Bool().Draw(t, "crlf") {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
		switch rapid.IntRange(0, 2).Draw(t, "encoding") {
		case 1:
			text = "\ufeff" + text
		case 2:
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		}
		if rapid.Bool().Draw(t, "gzip") {
			text = gzipped(text[:len(text)/2]) + gzipped(text[len(text)/2:])
		}
		want, _, _ := sent(strings.NewReader(strings.Join(clean, "\n")), importer.Options{})
		got, _, err := sent(iotest.HalfReader(strings.NewReader(text)), importer.Options{})
		if err != nil || len(got) != len(clean) || !slices.Equal(got, want) {
			t.Fatalf("got %.200q, %v", got, err)
		}
	})
}

// Whatever the input, it is refused at one of its lines, or it makes commits that are valid.
func FuzzCheck(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample.input, uint8(max(slices.Index(importer.Formats(), sample.format), 0)))
		f.Add(sample.input, uint8(slices.Index(importer.Formats(), importer.DefaultFormat)))
	}
	f.Add(gzipped(record("a", "1", "{}")), uint8(1))
	f.Fuzz(func(t *testing.T, input string, format uint8) {
		formats := importer.Formats()
		_, _, err := sent(strings.NewReader(input), importer.Options{Format: formats[int(format)%len(formats)]})
		fault, isFault := errors.AsType[*importer.RecordError](err)
		if err != nil && !isFault {
			t.Fatal(err)
		}
		if isFault && !strings.HasPrefix(input, "\x1f\x8b") && (fault.Line < 1 || fault.Line > strings.Count(input, "\n")+1) {
			t.Fatalf("the input has no such line: %v", err)
		}
	})
}
