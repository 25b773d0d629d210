package main

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEventIs256BytesOfJSONThatNameIt(t *testing.T) {
	want := event{stream: 999_999, revision: 20, sent: 3 * time.Hour}
	data := want.data()
	if got, _ := parseEvent(data); got != want || len(data) != 256 || !json.Valid(data) {
		t.Errorf("parsed %+v from %d bytes: %s", got, len(data), data)
	}
}

func TestPayloadsHaveTheirSize(t *testing.T) {
	for _, size := range []int{100, 256, 260, 261, 1 << 20} {
		if data := payloadOf(size); len(data) != size || !json.Valid(data) {
			t.Errorf("payloadOf(%d) has %d bytes, valid: %t", size, len(data), json.Valid(data))
		}
	}
}

func TestCallersShareNoStream(t *testing.T) {
	written, owners := make(streamHeads, 10), map[int]int{}
	for i := range 3000 {
		caller := i % 3
		e := written.next(caller, 3)
		if owner, taken := owners[e.stream]; taken && owner != caller {
			t.Fatalf("callers %d and %d both wrote to stream %d", owner, caller, e.stream)
		}
		owners[e.stream] = caller
	}
	if events, streams := written.total(); events != 3000 || streams != 10 {
		t.Errorf("wrote %d events to %d streams", events, streams)
	}
}

func TestTallyFindsWhatIsWrong(t *testing.T) {
	first, second := event{revision: 1}.data(), event{revision: 2}.data()
	altered := []byte(strings.Replace(string(second), "EUR", "USD", 1))
	for name, test := range map[string]struct {
		seen     [][]byte
		anyOrder bool
		want     string
	}{
		"right":             {[][]byte{first, second}, false, ""},
		"lost":              {[][]byte{first}, false, "2 events were acknowledged, and 1 came back"},
		"reordered":         {[][]byte{second, first}, false, "revision 2 came in place 1"},
		"reordered freely":  {[][]byte{second, first}, true, ""},
		"repeated":          {[][]byte{first, second, second}, true, "2 events were acknowledged, and 3 came back"},
		"lost and repeated": {[][]byte{first, first}, true, "in place of another"},
		"altered":           {[][]byte{first, altered}, false, "never written"},
		"cut short":         {[][]byte{first, second[:100]}, false, "never written"},
		"foreign":           {[][]byte{first, second, event{stream: 1, revision: 1}.data()}, false, "never written"},
	} {
		seen := newReadCheck(1)
		seen.exact, seen.anyOrder = true, test.anyOrder
		for _, data := range test.seen {
			seen.see(data)
		}
		if err := seen.matches(streamHeads{2}); (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestDriveCountsCallsThatOutlastIt(t *testing.T) {
	s, err := drive(t.Context(), 3, time.Nanosecond, func(ctx context.Context, _ int) (int, error) {
		time.Sleep(5 * time.Millisecond)
		return 10, ctx.Err()
	})
	if err != nil || s.items != 30 || len(s.latencies) != 3 || slices.Min(s.latencies) < 5*time.Millisecond || s.elapsed < slices.Max(s.latencies) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestDriveEndsAtTheFirstError(t *testing.T) {
	refused := errors.New("refused")
	_, err := drive(t.Context(), 2, forever, func(_ context.Context, caller int) (int, error) {
		return 1, []error{nil, refused}[caller]
	})
	if !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
}

func TestSpeedAndMedian(t *testing.T) {
	s := sample{items: 200, elapsed: 3 * time.Second}
	for ms := 200; ms > 0; ms-- {
		s.latencies = append(s.latencies, time.Duration(ms)*time.Millisecond)
	}
	if got := s.speed(); got != (speed{66.67, 100, 198}) {
		t.Errorf("speed is %+v", got)
	}
	if got := median([]speed{{1, 50, 9}, {30, 4, 8}, {2, 6, 700}}); got != (speed{2, 6, 9}) {
		t.Errorf("median is %+v", got)
	}
}

func TestPick(t *testing.T) {
	names, same := []string{"append", "append/http", "append-http", "read/http", "read/cli"}, func(s string) string { return s }
	for want, picked := range map[string]string{"append": "append append/http", "http": "append/http read/http", "read/cli": "read/cli"} {
		if got, err := pick(names, same, []string{want}); err != nil || strings.Join(got, " ") != picked {
			t.Errorf("%s picked %v, %v", want, got, err)
		}
	}
	if _, err := pick(names, same, []string{"append", "apend"}); err == nil {
		t.Error("a misspelt name was ignored")
	}
}

const saved = `{"workload":"append","callers":64,"system":"keyload","ops_per_s":30000,"p50_ms":2,"p99_ms":5}
{"workload":"append","callers":64,"system":"nats-unsynced","ops_per_s":20000,"p50_ms":3,"p99_ms":6}
{"workload":"<b>","callers":1,"system":"a&b","ops_per_s":5,"p50_ms":1,"p99_ms":1}
{"workload":"append","callers":64,"system":"postgres","ops_per_s":8000,"p50_ms":8,"p99_ms":20}
{"workload":"append","callers":64,"system":"nats","ops_per_s":12000,"p50_ms":5,"p99_ms":9}
`

func TestRatioIsToTheFastestPeerThatSyncs(t *testing.T) {
	lineups, err := readLineups(strings.NewReader(saved))
	if err != nil || len(lineups) != 2 {
		t.Fatalf("got %v, %v", lineups, err)
	}
	var ratios []string
	for _, lineup := range lineups {
		for _, r := range lineup {
			ratios = append(ratios, ratio(r, lineup))
		}
	}
	if want := []string{"2.50×", "1.67×", "0.67×", "1.00×", ""}; !slices.Equal(ratios, want) {
		t.Errorf("got %q, want %q", ratios, want)
	}
}

func TestChartKeepsNamesAsText(t *testing.T) {
	lineups, err := readLineups(strings.NewReader(saved))
	if err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Texts []string `xml:"g>text"`
	}
	if err := xml.Unmarshal(chart(lineups), &svg); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"30,000", "appends a second, 64 callers", "<b> ", "a&b"} {
		if !slices.Contains(svg.Texts, want) {
			t.Errorf("%q is not among %q", want, svg.Texts)
		}
	}
}

func TestTracedHeapIsTheLargestAtTheEndOfAMark(t *testing.T) {
	trace := "gc 1 @0.1s 2%: 0.01+1+0 ms clock, 4->91->3 MB, 4 MB goal\nrestored\ngc 2 @0.2s 2%: 0.01+1+0 ms clock, 6->7->5 MB, 300 MB goal\n"
	if got := tracedHeap([]byte(trace)); got != 91 {
		t.Errorf("got %v", got)
	}
}
