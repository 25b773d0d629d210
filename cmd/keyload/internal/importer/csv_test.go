package importer_test

import (
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/keyload/keyload/cmd/keyload/internal/importer"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
)

func table(options source.CSVOptions) importer.Options {
	return importer.Options{Options: source.Options{Format: source.CSV, CSV: options}}
}

// wantTable expects these events, or a fault that starts so.
func wantTable(t *testing.T, input string, options importer.Options, want string) {
	t.Helper()
	events, _, err := sent(strings.NewReader(input), options)
	if got := strings.Join(events, "\n"); err == nil && got != want || err != nil && (!strings.HasPrefix(want, "line") || !strings.HasPrefix(err.Error(), want)) {
		t.Errorf("%.200q\n got %s%v\nwant %s", input, got, err, want)
	}
}

func TestHowATableIsSavedChangesNothing(t *testing.T) {
	const (
		header = "Case ID,activity,n,note,amount\n"
		rows   = "order-1,Placed,1,\"café, \"\"two\"\"\nlines\",12.5\norder-1,Paid,2,,\n"
		want   = `order/order-1 {"id":"1","type":"Placed","data":{"amount":12.5,"note":"café, \"two\"\nlines"}}
order/order-1 {"id":"2","type":"Paid","data":{"amount":null,"note":null}}`
	)
	options := table(source.CSVOptions{StreamColumn: "Case ID", TypeColumn: "activity", IDColumn: "n", NumberColumns: []string{"amount"}})
	delimited := func(by string) string {
		return strings.NewReplacer("é, ", "é, ", ",", by).Replace(header + rows)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(delimited("\t"))
	for _, input := range []string{
		header + rows, "\ufeff" + header + rows, wide, gzipped(header + rows), strings.TrimSpace(header + rows),
		strings.ReplaceAll(header+rows, "\n", "\r\n"), strings.ReplaceAll(header+rows, "\n", "\r"),
		strings.NewReplacer("\nlines", "\nlines", "\n", "\r").Replace(header + rows),
		"sep=;\n" + strings.Replace(delimited(";"), "12.5", "12,50", 1), delimited("|"), delimited(", "),
		"Orders, by activity\n\"Made on\",today\n\n,,,,\n" + header + "---,---,---,---,---\n" + rows + ",,,,\n  \n",
		"CASE_ID , Activity,N,note,amount,\n" + rows,
		header + strings.Replace(rows, "12.5\n", "12.5,,\n\ufeff"+header, 1),
		"note,n,amount,activity,Case ID\n\"café, \"\"two\"\"\nlines\",1,12.5,Placed,order-1\n,2,NA,Paid,order-1\n",
	} {
		wantTable(t, input, options, want)
	}
	legacy := strings.Replace(header+rows, "é", "\xe9", 1)
	wantTable(t, legacy, options, `line 2: "caf\xe9, \"two\"\nlines" in the column "note" is not UTF-8; save the file as UTF-8, or name its encoding`)
	options.Encoding = "windows-1252"
	wantTable(t, legacy, options, want)
}

func TestColumns(t *testing.T) {
	wantTable(t, ",k,body,meta,by\n0,a,\"{\"\"n\"\": 1.0}\",\"{\"\"m\"\": 1}\",ada\n1,,,,\n",
		table(source.CSVOptions{Topic: "t", Type: "T", IDColumn: "column 1", KeyColumn: "k", DataColumn: "body", HeadersColumn: "meta"}),
		`t {"id":"0","type":"T","data":{"n":1.0},"headers":{"m":1,"by":"ada"},"key":"a"}`+"\n"+`t {"id":"1","type":"T","data":null,"headers":{"by":null}}`)
	wantTable(t, "stream:type:id:zip\nada:T:1: 007\n", table(source.CSVOptions{IDColumn: "id", Delimiter: ":"}), `uncategorized/ada {"id":"1","type":"T","data":{"zip":" 007"}}`)

	wantTable(t, "stream,at,n\nTotal,,5\n", table(source.CSVOptions{Type: "T"}), `line 2: "Total" in the column "stream" looks like the label of a total`)

	for input, want := range map[string]string{
		"":                                   "line 1: the file has no header",
		"Log\ncase,type,id\n":                `line 2: there is no column "stream" among "case, type, id"; name one of them with --stream-column`,
		"stream,type,id,a,a\n":               `line 1: columns 4 and 5 are both named "a"`,
		"s\x00t\x00":                         "line 1: the text is not UTF-8",
		"stream,type,id\na,T,1\nTotal,,1\n":  `line 3: the column "type" is empty`,
		"Log\nstream,type,id\n\"a\nb\",T\n":  "line 3: the row has 2 cells, and the header on line 2 has 3",
		"stream,type,id\na,T,1,5\n":          "line 2: the row has 4 cells",
		"stream,type,id\n\na,\"T,1\nb,T,2\n": "line 3: the row has a stray quote, or lacks a closing one",
		"stream,type,id\na,T,1.23457E+15\n":  `line 2: "1.23457E+15" in the column "id" has lost its last digits`,
		"stream,type,id\na,T,1\na,U,1\n":     "line 3: line 2 has the same ID",
		"stream,type,id\n\"" + strings.Repeat("x\n", 17<<20): "line 2: the row is longer than 32 MiB",
	} {
		wantTable(t, input, table(source.CSVOptions{IDColumn: "id"}), want)
	}
}

// wantCells imports a column of values, and compares one field of the events or else the fault.
func wantCells(t *testing.T, options source.CSVOptions, field, cells, want string) {
	t.Helper()
	options.Topic, options.Type, options.Delimiter, options.Order = "t", "T", "tab", "oldest-first"
	events, _, err := sent(strings.NewReader("v\n"+strings.ReplaceAll(cells, "|", "\n")), table(options))
	for i, event := range events {
		_, after, _ := strings.Cut(event, `"`+field+`":`)
		events[i] = strings.Trim(after, `"}`)
	}
	if got := strings.Join(events, "|"); err == nil && got != want || err != nil && (!strings.HasPrefix(want, "line") || !strings.HasPrefix(err.Error(), want)) {
		t.Errorf("%s\n got %s%v\nwant %s", cells, got, err, want)
	}
}

func TestNumbers(t *testing.T) {
	options := source.CSVOptions{NumberColumns: []string{"v"}}
	for cells, want := range map[string]string{
		"12|007|+5|-0|12345678901234567890123|１２|N/A": "12|7|5|0|12345678901234567890123|12|null",
		"(12)|12-|−12|-.5|1.50|2.0|1e3|1.5E-07":       "-12|-12|-12|-0.5|1.5|2|1e3|1.5e-07",
		"1,234|1.234|1,234.5|12,34,567|1'234|1 234":   "1234|1.234|1234.5|1234567|1234|1234",
		"1,234|1.234|1.234,5|1\u00a0234,5":            "1.234|1234|1234.5|1234.5",
		"1.234|0.125":                                 "1.234|0.125",
		"1|1,234":                                     `line 3: "1,234" in the column "v" is 1234 with a decimal point, and 1.234 with a decimal comma; add --decimal`,
		"1.5|1,5":                                     `line 3: "1,5" in the column "v" is not a number with a decimal point`,
		"$5":                                          `line 2: "$5" in the column "v" is not a number`,
		"1-2":                                         `line 2: "1-2" in the column "v" is not a number`,
		"-(5)":                                        `line 2: "-(5)" in the column "v" is not a number`,
	} {
		wantCells(t, options, "v", cells, want)
	}
	options.Decimal = "comma"
	wantCells(t, options, "v", "1,234", "1.234")
}

func TestTimes(t *testing.T) {
	options := source.CSVOptions{TimeColumn: "v"}
	for _, cell := range []string{
		"2024-03-04T13:05:00Z", "2024-03-04 14:05:00+01:00", "2024-03-04 18:35 +0530", "2024-03-04t13:05:00.000z", "2024/3/4 13:05 UTC",
		"04.03.2024 08:05 -05", "Mon, 04 Mar 2024 13:05:00 GMT", "March 4, 2024 at 1:05\u202fPM GMT+00:00", "2024-03-04 14:05:00 +0100 CET",
		"1709557500", "1709557500000", "1709557500.0", "1709557500000000000",
	} {
		wantCells(t, options, "occurred", cell, "2024-03-04T13:05:00Z")
	}
	wantCells(t, options, "occurred", "2024-03-04 13:05", `line 2: "2024-03-04 13:05" in the column "v" has no time zone; add --time-zone`)
	options.TimeZone = "Europe/Paris"
	for cells, want := range map[string]string{
		"2024-01-02|20240702|2024-07-02 12:00:00,5Z": "2024-01-01T23:00:00Z|2024-07-01T22:00:00Z|2024-07-02T12:00:00.5Z",
		"01/02/2024 1:00|13/02/2024 1:00":            "2024-02-01T00:00:00Z|2024-02-13T00:00:00Z",
		"01/02/2024 1:00 am|2/13/2024 1:00 PM":       "2024-01-02T00:00:00Z|2024-02-13T12:00:00Z",
		"01/01/2024|01/02/2024":                      `line 3: "01/02/2024" in the column "v" can have its day or its month first; add --date-order`,
		"13/01/2024|01/13/2024":                      `line 3: "01/13/2024" in the column "v" is no date in the order dmy`,
		"13/01/24":                                   `line 2: "13/01/24" in the column "v" can have its day, its month or its year first`,
		"2024-03-31 02:30":                           `line 2: "2024-03-31 02:30" in the column "v" never occurred in Europe/Paris`,
		"2024-10-27 02:30":                           `line 2: "2024-10-27 02:30" in the column "v" occurred twice in Europe/Paris, where the clocks went back then; write +02:00 or +01:00`,
		"2024-01-02 09:00 IST":                       `line 2: "2024-01-02 09:00 IST" in the column "v" has a zone that is not an offset`,
		"45355.5":                                    `line 2: "45355.5" in the column "v" may be a spreadsheet's count of days`,
		"2024030413":                                 `line 2: "2024030413" in the column "v" is not a time`,
		"2024-02-30":                                 `line 2: "2024-02-30" in the column "v" is not a time`,
	} {
		wantCells(t, options, "occurred", cells, want)
	}
	options.DateOrder = "mdy"
	wantCells(t, options, "occurred", "1/2/24 1:00", "2024-01-02T00:00:00Z")
}

func TestATableThatRunsBackwards(t *testing.T) {
	const input = "stream,type,id,at\na-1,Paid,2,1700000002\nb-1,Placed,3,1700000003\na-1,Placed,1,1700000001\n"
	options := source.CSVOptions{IDColumn: "id", TimeColumn: "at"}
	wantTable(t, input, table(options), "line 4: the row is earlier than line 2, and no stream's times ever rise; add --order")
	types := func(input string) string {
		events, _, err := sent(strings.NewReader(input), table(options))
		return fmt.Sprint(regexp.MustCompile(`P[a-z]+`).FindAllString(strings.Join(events, ""), -1), err)
	}
	if got := types(input + "b-1,Packed,4,1700000004\n"); got != "[Paid Placed Placed Packed] <nil>" {
		t.Errorf("a table that is mostly in order gave %s", got)
	}
	for order, want := range map[string]string{"newest-first": "[Placed Placed Paid] <nil>", "oldest-first": "[Paid Placed Placed] <nil>"} {
		if options.Order = order; types(input) != want {
			t.Errorf("%s gave %s", order, types(input))
		}
	}
}

func FuzzCells(f *testing.F) {
	f.Add("1.234,5", "13/02/2024 1:00 PM +01:00")
	f.Add("(1e5)", "1709557500.5")
	f.Fuzz(func(t *testing.T, number, at string) {
		var input strings.Builder
		_ = csv.NewWriter(&input).WriteAll([][]string{{"type", "n", "at"}, {"T", number, at}})
		_, _, err := sent(strings.NewReader(input.String()), table(source.CSVOptions{Topic: "t", TimeColumn: "at", NumberColumns: []string{"n"}, TimeZone: "UTC"}))
		if _, isRecordError := errors.AsType[*importer.RecordError](err); err != nil && (!isRecordError || strings.Contains(err.Error(), "data is not")) {
			t.Fatal(err)
		}
	})
}
