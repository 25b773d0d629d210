package importer_test

import (
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
)

// entry is an event of the HTTP feed, made as many hours ago as it has events after it in a stream of ten.
func entry(stream string, number uint64, eventType, data string) string {
	updated := time.Now().Add(-time.Duration(9-min(number, 9)) * time.Hour).Format(time.RFC3339)
	return fmt.Sprintf(`{"eventId":"%s@%d","streamId":%[1]q,"eventNumber":%[2]d,"eventType":%q,"isJson":true,"data":%q,"updated":%q}`+"\n", stream, number, eventType, data, updated)
}

func TestWhatKurrentDBHasDeletedIsNotImported(t *testing.T) {
	const deleted = `{"$tb":9223372036854775807}`
	meta := func(version uint64, data string) string { return entry("$$a-1", version, "$metadata", data) }
	events := entry("a-1", 6, "T", "6") + entry("a-1", 7, "T", "7") + entry("b-1", 0, "T", "0") + entry("a-1", 8, "T", "8") + entry("a-1", 9, "T", "9")
	for name, test := range map[string]struct{ before, after, want string }{
		"nothing":                {"", "", "67089"},
		"soft delete":            {"", meta(0, deleted), "0"},
		"tombstone":              {"", entry("a-1", math.MaxInt64, "$streamDeleted", ""), "0"},
		"metadata after it":      {"", entry("a-1", math.MaxInt64, "$streamDeleted", "") + meta(0, "{}"), "0"},
		"written again":          {meta(0, deleted), meta(1, `{"$tb":8}`), "089"},
		"versions out of order":  {meta(1, `{"$tb":8}`), meta(0, deleted), "089"},
		"limit lifted":           {meta(0, `{"$maxCount":1}`), meta(1, `{"owner":"ada"}`), "67089"},
		"count":                  {meta(0, `{"$maxCount":3}`), "", "7089"},
		"count with a link":      {meta(0, `{"$maxCount":3}`), entry("a-1", 10, "$>", "0@b-1"), "089"},
		"age":                    {meta(0, `{"$maxAge":5400}`), "", "089"},
		"the tightest":           {meta(0, `{"$tb":7,"$maxCount":1,"$maxAge":9000}`), "", "09"},
		"limits of zero":         {meta(0, `{"$tb":0,"$maxCount":0,"$maxAge":-1}`), "", "67089"},
		"malformed":              {meta(0, `{"$tb":8,"$maxCount":"1"}`), "", "67089"},
		"rounded by JavaScript":  {"", `{"event":{"streamId":"$$a-1","type":"$metadata","revision":"0","data":{"$tb":9223372036854776000}}}`, "0"},
		"a deleted binary event": {`{"eventId":"x","streamId":"a-1","eventNumber":5,"eventType":"T","isJson":false}`, meta(0, `{"$tb":6}`), "67089"},
		"pages that overlap":     {"", events, "67089"},
	} {
		imported, summary, err := sent(strings.NewReader(test.before+events+test.after), as(source.KurrentDB))
		got := strings.Join(regexp.MustCompile(`"data":\d`).FindAllString(strings.Join(imported, ""), -1), "")
		if got = strings.ReplaceAll(got, `"data":`, ""); err != nil || got != test.want || summary.Deleted < 5-len(got) {
			t.Errorf("%s: got %s, %+v, %v; want %s", name, got, summary, err, test.want)
		}
	}
}

func TestNoIdentifierNamesASet(t *testing.T) {
	for want, streams := range map[string][]string{
		"order":           {"order-1", "order-3fa85f64-5717-4562-b3fc-2c963f66afa6", "order"},
		"account:command": {"account:command-1", "account:command"},
		"Shop.OrderV2":    {"Shop.OrderV2-1"},
		"tenant1234":      {"tenant1234-order-1"},
		"facebead":        {"facebead-1"},
		"заказ":           {"заказ-1"},
		"uncategorized": {
			"3fa85f64-5717-4562-b3fc-2c963f66afa6", "FACEBEAD-5717-4562-B3FC-2C963F66AFA6", "{afa85f64-5717-4562-b3fc-2c963f66afa6}",
			"afa85f6457174562b3fc2c963f66afa6", "afa85f6457174562b3fc2c963f66afa6-log", "Order_afa85f64-5717-4562-b3fc-2c963f66afa6",
			"01ARZ3NDEKTSV4RRFFQ69G5FAV", "12345", "2024-01-02", "order_12", "orders/12", "/files/a-b.txt", "ada@example.com", "-1",
		},
	} {
		for _, stream := range streams {
			for format, input := range map[string]string{
				source.KurrentDB: entry(stream, 0, "T", "{}"),
				source.MessageDB: fmt.Sprintf(`{"id":"1","stream_name":%q,"type":"T","data":{}}`, stream),
			} {
				if got, _, err := sent(strings.NewReader(input), as(format)); err != nil || !strings.HasPrefix(got[0], want+"/"+stream+" ") {
					t.Errorf("%s: got %q, %v; want the set %s", format, got, err, want)
				}
			}
		}
	}
}

func TestAPageMayBeLargerThanARecord(t *testing.T) {
	const entries = 40
	page := []io.Reader{strings.NewReader(`{"title":"All events","links":[{"entries":[]}],"entries" : [`)}
	for n := entries - 1; n >= 0; n-- {
		page = append(page, strings.NewReader(entry("a-1", uint64(n), "T", `"`+strings.Repeat("x", 1_000_000)+`"`)+","))
	}
	page = append(page, strings.NewReader(`],"headOfStream":true}`+entry("a-1", entries, "T", "{}")))
	plan, err := importer.Check(io.MultiReader(page...), as(source.KurrentDB))
	if err != nil {
		t.Fatal(err)
	}
	defer plan.Close()
	if plan.Events != entries+1 {
		t.Errorf("got %+v", plan.Summary)
	}
}
