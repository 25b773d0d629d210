package importer_test

import (
	"bytes"
	"cmp"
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
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/commands"
)

func as(format string) importer.Options {
	return importer.Options{Options: source.Options{Format: format}}
}

// sent gives what an import would commit to an empty cluster, as a line for each event.
func sent(r io.Reader, options importer.Options) (events []string, summary importer.Summary, err error) {
	plan, err := importer.Check(r, options)
	if err != nil {
		return nil, summary, err
	}
	defer plan.Close()
	counts, err := plan.Send(context.Background(), func(_ context.Context, op *commands.Operation, request commands.Request) (commands.Message, error) {
		commit, isCommit := request.(*commands.CommitRequest)
		if !isCommit {
			return op.NewReply(), nil
		}
		commit.Meta = &commands.Meta{CommandId: "id"}
		if err := op.Check(request); err != nil {
			return nil, fmt.Errorf("a checked file made a bad request: %v", err) //nolint:errorlint // It must not pass for a refusal.
		}
		receipt := &commands.Receipt{}
		for _, m := range commit.Mutations {
			if m.Append.GetGeneration()+m.Publish.GetGeneration() > 0 {
				events = nil
				return nil, commands.TokenInvalidated.Errorf("there is no such generation")
			}
			log := cmp.Or(m.Publish.GetTopic(), m.Append.GetSet()+"/"+m.Append.GetStream())
			for _, event := range m.Events() {
				encoded := string(commands.AppendJSON(nil, event))
				events = append(events, log+" "+strings.NewReplacer(`,"schema_version":1`, "", `,"erased":false`, "").Replace(encoded))
			}
			receipt.Results = append(receipt.Results, &commands.Result{})
		}
		return receipt, nil
	}, func(importer.Counts) {})
	if err == nil && (len(events) != counts.Added || counts.Added+counts.Known != plan.Events) {
		err = fmt.Errorf("sent %d of %d events, and counted %+v", len(events), plan.Events, counts)
	}
	return events, plan.Summary, err
}

var samples = []struct {
	name, format, input, want string
	system, encoded           int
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
 {"eventId":"u0","eventType":"$metadata","eventNumber":0,"data":"{\"$maxCount\":2}","streamId":"$$order-12-b","isJson":true}]}
{"entries":[]}
{"eventId":"u3","eventType":"Joined","eventNumber":4,"streamId":"people","isJson":true,"isRedacted":true,"data":"\ufffd"}
{"eventId":"u4","eventType":"$streamDeleted","eventNumber":9223372036854775807,"streamId":"others","isJson":false}`,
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
		name: "rows of the table", format: "message-db", system: 2,
		input: `{"global_position":1,"position":0,"time":"2022-02-03T04:05:06.789012","stream_name":"account-1","type":"Opened","data":{"limit": 1.50},"metadata":null,"id":"m1"}
{"id":"m2","stream_name":"account:command-1","type":"Deposit","position":0,"global_position":2,"data":{"n": 5},"metadata":{"replyStreamName": "r"},"time":"2022-02-03 04:05:07+01"}
{"id":"m3","stream_name":"account:command+position-w1","type":"Recorded","position":0,"data":{"position":2}}
{"id":"m4","stream_name":"account:snapshot-1","type":"Recorded","position":0,"data":{}}
{"id":"m5","streamName":"account-1","type":"Recorded","position":"1","globalPosition":"5","data":null}
{"id":"m6","stream_name":"account-1","type":"Noted","position":2,"data":"42"}
{"id":"m7","stream_name":"account-1","type":"Noted","position":3,"data":"{\"a\": 1}"}`,
		want: `account/account-1 {"id":"m1","type":"Opened","data":{"limit":1.50},"occurred":"2022-02-03T04:05:06.789012Z"}
account:command/account:command-1 {"id":"m2","type":"Deposit","data":{"n":5},"headers":{"replyStreamName":"r"},"occurred":"2022-02-03T03:05:07Z"}
account/account-1 {"id":"m5","type":"Recorded","data":null}
account/account-1 {"id":"m6","type":"Noted","data":"42"}
account/account-1 {"id":"m7","type":"Noted","data":"{\"a\": 1}"}`,
	},
	{
		name: "a batch", format: "cloudevents",
		input: `[{"specversion":"1.0","id":"c1","source":"/shop","type":"placed","subject":"order-9","time":"2018-04-05T17:31:00Z","traceparent":"00-ab","data":{"n":1e3}},
{"specversion":"1.0","id":"c2","source":"/shop","type":"tick","subject":null,"time":null,"partitionkey":"p"},
{"specversion":"1.0","id":"c3","source":"/shop","type":"raw","datacontenttype":"application/x+json; charset=utf-8","data_base64":"eyJhIjogMX0="},
{"specversion":"1.0","id":"c4","source":"/shop","type":"text","datacontenttype":"text/plain","data":"{}"}]`,
		want: `/shop/order-9 {"id":"c1","type":"placed","data":{"n":1e3},"headers":{"specversion":"1.0","source":"/shop","traceparent":"00-ab"},"occurred":"2018-04-05T17:31:00Z"}
/shop {"id":"c2","type":"tick","data":null,"headers":{"specversion":"1.0","source":"/shop","partitionkey":"p"},"key":"p"}
/shop {"id":"c3","type":"raw","data":{"a":1},"headers":{"specversion":"1.0","source":"/shop","datacontenttype":"application/x+json; charset=utf-8"}}
/shop {"id":"c4","type":"text","data":"{}","headers":{"specversion":"1.0","source":"/shop","datacontenttype":"text/plain"}}`,
	},
	{
		name: "rows of the functions", format: "message-db",
		input: `{"id":"1","stream_name":"a-1","type":"T","data":"{\"n\": 5}","metadata":"{\"m\": 1}"}
{"id":"2","stream_name":"a-1","type":"T","data":"42","metadata":"null"}
{"id":"3","stream_name":"a-1","type":"T","data":"\"[1]\"","metadata":null}
{"id":"4","stream_name":"a-1","type":"T","data":null}`,
		want: `a/a-1 {"id":"1","type":"T","data":{"n":5},"headers":{"m":1}}
a/a-1 {"id":"2","type":"T","data":42}
a/a-1 {"id":"3","type":"T","data":"[1]"}
a/a-1 {"id":"4","type":"T","data":null}`,
	},
	{
		name: "strings that only the last row shows to be payloads", format: "message-db",
		input: `{"id":"1","stream_name":"a-1","type":"T","data":"[1]"}
{"id":"2","stream_name":"a-1","type":"T","data":"[2]","metadata":{}}`,
		want: `a/a-1 {"id":"1","type":"T","data":"[1]"}
a/a-1 {"id":"2","type":"T","data":"[2]","headers":{}}`,
	},
	{
		name: "a table of strings", format: "message-db",
		input: `{"global_position":1,"id":"1","stream_name":"a-1","type":"T","data":"42"}`,
		want:  `a/a-1 {"id":"1","type":"T","data":"42"}`,
	},
	{
		name: "an empty type", format: "message-db",
		input: `{"id":"1","stream_name":"a-1","type":"","data":1}`,
		want:  `a/a-1 {"id":"1","type":"untyped","data":1,"headers":{"_keyload_original_type":""}}`,
	},
	{
		name: "through COPY", format: "message-db",
		input: `{"id":"1","stream_name":"a-1","type":"T","data":"one\\ntwo C:\\\\temp"}
{"id":"2","stream_name":"a-1","type":"T","data":"say \\"hi\\""}`,
		want: `a/a-1 {"id":"1","type":"T","data":"one\ntwo C:\\temp"}
a/a-1 {"id":"2","type":"T","data":"say \"hi\""}`,
	},
	{
		name: "a Windows path", format: "message-db",
		input: `{"id":"1","stream_name":"a-1","type":"T","metadata":{"dir":"bin\\"
        },"data":"C:\\temp\\new"}`,
		want: `a/a-1 {"id":"1","type":"T","data":"C:\\temp\\new","headers":{"dir":"bin\\"}}`,
	},
	{
		name: "odd rows", format: "message-db", encoded: 1,
		input: `{"id":"1","stream_name":"a-1","type":"T","data":1,"metadata":[1],"time":"infinity"}
{"id":"2","stream_name":"a-\t2","type":"T","data":2,"metadata":"note","time":"1890-01-02 03:04:05+00:09:21"}
{"id":"3","stream_name":"a-1","type":"T","data":` + strings.Repeat("[", 65) + strings.Repeat("]", 65) + `,"time":"0044-03-15T12:00:00 BC"}`,
		want: `a/a-1 {"id":"1","type":"T","data":1,"headers":{"metadata":[1],"_keyload_original_time":"infinity"}}
a/a- 2~e15951c8bf051aba06bc63c9c6bc95e9 {"id":"2","type":"T","data":2,"headers":{"metadata":"note","_keyload_original_stream":"a-\t2"},"occurred":"1890-01-02T02:54:44Z"}
a/a-1 {"id":"3","type":"T","data":"` + strings.Repeat("[", 65) + strings.Repeat("]", 65) + `","headers":{"_keyload_original_time":"0044-03-15T12:00:00 BC","_keyload_encoding":"text"}}`,
	},
	{
		name: "odd events", format: "cloudevents", encoded: 3,
		input: `{"specversion":"1.0","id":"1","source":"s","type":"T","datacontenttype":"image/png","data_base64":"AAH/","time":"2016-12-31t23:59:60z"}
{"specversion":"1.0","id":"2","source":"s","type":"T","datacontenttype":"application/json","data_base64":"ew","partitionkey":7}
{"specversion":"1.0","id":"3","source":"s","type":"T","data":{"k":1,"k":2},"data_base64":null,"time":"2024-01-02T09:00:00.1234567891-00:00"}
{"specversion":"1.0","id":"` + strings.Repeat("é", 200) + `","source":"s","type":"T"}`,
		want: `s {"id":"1","type":"T","data":"AAH/","headers":{"specversion":"1.0","source":"s","datacontenttype":"image/png","_keyload_encoding":"base64"},"occurred":"2016-12-31T23:59:59.999999999Z"}
s {"id":"2","type":"T","data":"ew==","headers":{"specversion":"1.0","source":"s","datacontenttype":"application/json","partitionkey":7,"_keyload_encoding":"base64"},"key":"7"}
s {"id":"3","type":"T","data":"{\"k\":1,\"k\":2}","headers":{"specversion":"1.0","source":"s","_keyload_encoding":"text"},"occurred":"2024-01-02T09:00:00.123456789Z"}
s {"id":"` + strings.Repeat("é", 111) + `~df20b2aa6262e99e133aa7f3614be707","type":"T","data":null,"headers":{"specversion":"1.0","source":"s","_keyload_original_id":"` + strings.Repeat("é", 200) + `"}}`,
	},
	{
		name: "text cut inside a character", format: "cloudevents", encoded: 1,
		input: `{"specversion":"1.0","id":"1","source":"s","type":"T","data":{"t":"a\ud83d"}}`,
		want:  `s {"id":"1","type":"T","data":"{\"t\":\"a\\ud83d\"}","headers":{"specversion":"1.0","source":"s","_keyload_encoding":"text"}}`,
	},
	{
		name: "the same from the client", format: "kurrentdb", encoded: 1,
		input: `{"event":{"id":"1","type":"T","streamId":"a-1","isJson":true,"data":"\ud83d","metadata":{"t":"\ude00"}}}`,
		want:  `a/a-1 {"id":"1","type":"T","data":"\"\\ud83d\"","headers":{"metadata":"{\"t\":\"\\ude00\"}","_keyload_encoding":"text","_keyload_metadata_encoding":"text"}}`,
	},
	{
		name: "two sources", format: "cloudevents",
		input: `{"specversion":"1.0","id":"1","source":"/a","type":"T","subject":"order-1"}
{"specversion":"1.0","id":"1","source":"/b","type":"T","subject":"order-1"}
{"id":"1","deliveryattempt":2,"source":"/a","specversion":"1.0","type":"T","subject":"order-1"}
{"specversion":"1.0","id":"2","source":"/b","type":"T","subject":"/files/a.txt"}`,
		want: `/a/order-1 {"id":"1","type":"T","data":null,"headers":{"specversion":"1.0","source":"/a"}}
/b/order-1 {"id":"1","type":"T","data":null,"headers":{"specversion":"1.0","source":"/b"}}
/b//files/a.txt {"id":"2","type":"T","data":null,"headers":{"specversion":"1.0","source":"/b"}}`,
	},
	{
		name: "odd entries", format: "kurrentdb", encoded: 4,
		input: `{"eventId":"1","eventType":"T","streamId":"a-1","isJson":true,"data":"\ufeff{\"n\": 1}","metaData":"[1]","updated":"2024-01-02T09:00:00.1234567"}
{"eventId":"2","eventType":"T","streamId":"a-1","isJson":true,"data":"{broken","metaData":"user=ada"}
{"eventId":"3","eventType":"T","streamId":"a-1","isJson":false,"data":"<a/>","metaData":"\ufffd"}
{"id":"4","type":"T","streamId":"a-1","isJson":false,"data":{"type":"Buffer","data":[0,1,255]},"metadata":{"0":255,"1":0},"created":17041860001234567}
{"id":"5","type":"T","streamId":"a-1","isJson":false,"data":{"0":104,"1":105},"metadata":{"datacontenttype":"text/x"}}
{"updated":"2024-01-02T09:00:00Z","content":{"eventStreamId":"a-1","eventNumber":5,"eventType":"T","eventId":"6","data":"[1]","metadata":""}}`,
		want: `a/a-1 {"id":"1","type":"T","data":{"n":1},"headers":{"metadata":[1]},"occurred":"2024-01-02T09:00:00.1234567Z"}
a/a-1 {"id":"2","type":"T","data":"{broken","headers":{"metadata":"user=ada","_keyload_encoding":"text","_keyload_metadata_encoding":"text"}}
a/a-1 {"id":"3","type":"T","data":"<a/>","headers":{"metadata":"` + "\ufffd" + `","datacontenttype":"application/octet-stream","_keyload_encoding":"text","_keyload_damage":"the HTTP feed has replaced bytes of the metadata","_keyload_metadata_encoding":"text"}}
a/a-1 {"id":"4","type":"T","data":"AAH/","headers":{"metadata":"/wA=","datacontenttype":"application/octet-stream","_keyload_encoding":"base64","_keyload_metadata_encoding":"base64"},"occurred":"2024-01-02T09:00:00.1234567Z"}
a/a-1 {"id":"5","type":"T","data":"aGk=","headers":{"datacontenttype":"text/x","_keyload_encoding":"base64"}}
a/a-1 {"id":"6","type":"T","data":"[1]","occurred":"2024-01-02T09:00:00Z"}`,
	},
}

func TestFormats(t *testing.T) {
	for _, sample := range samples {
		t.Run(sample.format+" "+sample.name, func(t *testing.T) {
			events, summary, err := sent(strings.NewReader(sample.input), as(sample.format))
			if got := strings.Join(events, "\n"); err != nil || got != sample.want || summary.System != sample.system || summary.Encoded != sample.encoded {
				t.Errorf("got %v, %+v and\n%s\nwant\n%s", err, summary, got, sample.want)
			}
		})
	}
}

func TestSetOverridesTheCategory(t *testing.T) {
	input := `{"specversion":"1.0","id":"c","source":"/s","type":"t","subject":"6f35-4c1e"}`
	events, _, err := sent(strings.NewReader(input), importer.Options{Options: source.Options{Format: "cloudevents", Set: "carts"}})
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
		{"cloudevents", `{"specversion":"1.0","data":"\ud83d","id":"\ude00","source":"s","type":"T"}`, "line 1: the record is not valid JSON at byte 43"},
		{"cloudevents", `{"specversion":"1.0","data":{"k":1,"k":2},"id":"1","id":"2","source":"s","type":"T"}`, "line 1: the record has a duplicate key"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","data":"\"\ud83d\""}`, "line 1: the record is not valid JSON at byte"},
		{"", record("a", "1", `"`+strings.Repeat("x", 1<<20)+`"`), "line 1: data is larger than 1048576 bytes"},
		{"", good + record("a", "2", `"`+strings.Repeat("x", 33<<20)+`"`), "line 2: the record is longer than 32 MiB"},
		{"", many.String() + record("b", "7", "2") + record("a", "7", "2"), "line 20002: line 8 has the same ID in the same stream or topic, with other content"},
		{"message-db", ordered.String() + `{"id":"x","stream_name":"a-1","type":"T","position":3,"data":{}}`, "line 20001: event 3 of a stream follows its event 19999, on line 20000"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T"}`, "line 1: the row lacks data"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T","data":{},"time":"3 Feb"}`, "line 1: time must be a time in the order of ISO 8601"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T","data":{},"position":"payload"}`, "line 1: position must be a whole number"},
		{"", record("a", "1", "NaN"), "line 1: the record is not valid JSON at byte 51; JSON has no NaN"},
		{"", record("a", "1", "[1, ]"), "line 1: the record is not valid JSON at byte 55; remove the comma"},
		{"kurrentdb", `{"eventId":"2","eventType":"T","eventNumber":1,"streamId":"a","data":"{}"}` + "\n" + `{"eventId":"1","eventType":"T","eventNumber":0,"streamId":"a","data":"{}"}`, "line 2: event 0 of a stream follows its event 1"},
		{"kurrentdb", `{"entries":[{"title":"0@a","summary":"T"}]}`, "line 1: the record lacks streamId or eventType"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","isJson":true}`, "line 1: the record has no data"},
		{"cloudevents", `{"specversion":"0.3","id":"1","source":"s","type":"T"}`, `line 1: specversion must be "1.0"`},
		{"cloudevents", `{"specversion":"1.0","source":"s","type":"T"}`, "line 1: a CloudEvent needs id and source"},
		{"cloudevents", `{"specversion":"1.0","id":"1","source":"s","type":"T","data_base64":"payload!"}`, "line 1: data_base64 is not base64"},
		{"cloudevents", `{"specversion":"1.0","id":"1","id":"2","source":"s","type":"T"}`, "line 1: the record has a duplicate key"},
		{"cloudevents", `{"specversion":"1.0","id":"1","source":"s","type":"T","time":"2024-01-02"}`, "line 1: time must be a time with its zone"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T","data":1,"metadata":"` + strings.Repeat("x", 1<<20) + `"}`, "line 1: metadata is larger than"},
		{"message-db", `{"id":"1","stream_name":"a","type":"T","data":1}` + "\n" + `{"id":"2","stream_name":"a","type":"T","data":"a\\nb"}`, "line 2: every backslash in the dump comes in a pair"},
		{"kurrentdb", "{\"entries\":[\n" + `{"eventId":"1","eventType":"T","streamId":"a","isJson":false}]}`, "line 2: the event's data is binary, and is not in the dump"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","isJson":false,"data":"\ufffd"}`, "line 1: the event's data is binary, and the dump has replaced"},
		{"kurrentdb", `{"eventId":"1","eventType":"$metadata","streamId":"$$a","isJson":true}`, "line 1: the stream's metadata is not in the dump"},
		{"kurrentdb", `{"eventId":"1","eventType":"T","streamId":"a","positionStreamId":"$ce-a","data":"{}"}`, "line 1: the dump holds only links"},
		{"kurrentdb", `{"entries":[{"eventId":"1","eventType":"T","streamId":"a","data":"{}"},`, "line 1: the array is never closed"},
		{"kurrentdb", `{"entries":[{"eventId":"1","eventType":"T","streamId":"a","data":"{}"}]`, "line 1: the record is not valid JSON"},
		{"kurrentdb", entry("a", 0, "T", "{}") + `{"eventType":"T","streamId":"a","data":"{}"}` + entry("$$a", 0, "$metadata", `{"$tb":1}`), "line 2: the event has no number"},
		{"kurrentdb", `{"eventType":"T","streamId":"a","data":"{}"}` + entry("$$a", 0, "$metadata", `{"$maxAge":1}`), "line 1: the event has no time"},
	} {
		_, _, err := sent(strings.NewReader(c.input), as(c.format))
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
	const want = `s/a {"id":"1","type":"T","data":[1,2],"headers":{"h":1},"schema_version":2,"occurred":"2020-01-01T00:00:00Z"}
t {"id":"2","type":"T","key":"k","erased":true}
s/b {"id":"3","type":"T","data":3}`
	// A repetition that differed in anything would be refused.
	if got, _, err := sent(strings.NewReader(strings.Repeat(three, 10_000)), importer.Options{}); err != nil || strings.Join(got, "\n") != want {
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
		f.Add(sample.input, uint8(max(slices.Index(source.Formats(), sample.format), 0)))
		f.Add(sample.input, uint8(slices.Index(source.Formats(), source.Keyload)))
	}
	f.Add("Log\nstream;type;n\n\"a\nb\";T;1,5\n", uint8(slices.Index(source.Formats(), source.CSV)))
	f.Add(gzipped(record("a", "1", "{}")), uint8(1))
	f.Fuzz(func(t *testing.T, input string, format uint8) {
		formats := source.Formats()
		_, _, err := sent(strings.NewReader(input), as(formats[int(format)%len(formats)]))
		fault, isRecordError := errors.AsType[*importer.RecordError](err)
		if err != nil && !isRecordError {
			t.Fatal(err)
		}
		if isRecordError && !strings.HasPrefix(input, "\x1f\x8b") && (fault.Line < 1 || fault.Line > strings.Count(input, "\n")+strings.Count(input, "\r")+1) {
			t.Fatalf("the input has no such line: %v", err)
		}
	})
}
