package replica

import (
	"fmt"
	"math"
	"testing"
)

func TestTheRingHasOnlyTheLastEntriesThatWereApplied(t *testing.T) {
	ring := new(ChecksumRing)
	has := func(from, end uint64, want string) {
		t.Helper()
		if got, err := ParseChecksums(ring.Between(from, end).Append(nil)); fmt.Sprint(got) != want || err != nil {
			t.Fatalf("from %d to %d: got %v, %v, want %s", from, end, got, err, want)
		}
	}
	ring.restart(4)
	ring.add(5, 50)
	ring.add(7, 70)
	has(0, math.MaxUint64, "{5 [50 0 70]}")
	has(6, 7, "{6 [0]}")
	has(9, 10, "{8 []}")
	has(1, 3, "{5 []}")
	ring.add(keptChecksums+6, 60)
	has(0, 9, "{7 [70 0]}")
	has(keptChecksums+5, math.MaxUint64, "{131077 [0 60]}")
	ring.restart(2 * keptChecksums)
	has(0, math.MaxUint64, "{262145 []}")
}

func FuzzChecksums(f *testing.F) {
	f.Add(Checksums{5, []uint64{50, 0}}.Append(nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if c, err := ParseChecksums(encoded); err == nil {
			if again, err := ParseChecksums(c.Append(nil)); fmt.Sprint(again) != fmt.Sprint(c) || err != nil {
				t.Fatalf("%v came back as %v, %v", c, again, err)
			}
		}
	})
}
