package layout

import (
	"crypto/rand"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/archive/internal/bucket"
	"github.com/keyload/keyload/internal/fakes3"
	"github.com/keyload/keyload/internal/logentry"
)

func FuzzDecode(f *testing.F) {
	var batch Batch
	batch.Add(logentry.Applied{Index: 1, Term: 2, Data: []byte("data"), Skipped: []int{3}, Checksum: 4})
	f.Add(batch.content)
	f.Fuzz(func(t *testing.T, content []byte) {
		if _, err := (Dir{}).unseal("name", content); err == nil {
			t.Error("bytes without a checksum pass for an object")
		}
		entries, ok := Span{First: 1, Last: 1}.decode(content)
		if !ok {
			return
		}
		var again Batch
		again.Add(entries[0])
		if twice, ok := again.decode(again.content); !ok || !slices.Equal(twice[0].Data, entries[0].Data) || !slices.Equal(twice[0].Skipped, entries[0].Skipped) {
			t.Errorf("%+v comes back as %+v", entries, twice)
		}
	})
}

func TestOverlappingSpansGiveEachEntryOnceOrNameAHole(t *testing.T) {
	s3 := fakes3.Start()
	defer s3.Close()
	b, err := bucket.Open(s3.URL(""), true)
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(rt *rapid.T) {
		const end = 12
		d := Dir{Store{Bucket: b}, rand.Text()}
		held := map[uint64]bool{}
		for range rapid.IntRange(0, 6).Draw(rt, "spans") {
			var batch Batch
			first := rapid.Uint64Range(1, end).Draw(rt, "first")
			for index, last := first, rapid.Uint64Range(first, end).Draw(rt, "last"); index <= last; index++ {
				batch.Add(logentry.Applied{Index: index, Term: index})
				held[index] = true
			}
			if err := d.PutBatch(t.Context(), &batch); err != nil {
				rt.Fatal(err)
			}
		}
		last := rapid.Uint64Range(0, end).Draw(rt, "after")
		spans, failure := d.Spans(t.Context(), last)
		h := History{Dir: d, Head: Head{End: Point{Index: end}}, spans: spans}
		for entry, err := range h.Entries(t.Context(), last, func(int) {}, func(error) {}) {
			if failure = err; err == nil {
				if last++; entry.Index != last || entry.Term != last {
					rt.Fatalf("%+v comes in place %d", entry, last)
				}
			}
		}
		if held[last+1] || IsDamage(failure) != (last < end) {
			rt.Fatalf("of %v, the entries end at %d with %v", held, last, failure)
		}
	})
}
