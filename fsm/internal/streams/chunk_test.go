package streams

import (
	"slices"
	"testing"

	"github.com/keyload/keyload/fsm/internal/kernel"
)

func FuzzChunk(f *testing.F) {
	f.Add(chunk{{0, 1 << 63}, {7, 5}, {1 << 40, 1}}.encode(nil))
	f.Add([]byte{3, manyBits, 1})
	f.Add(make([]byte, 2*chunkWords+2))
	f.Fuzz(func(t *testing.T, value []byte) {
		var v kernel.View
		c := new(chunkMemory).decode(&v, value)
		if v.Err != nil {
			return
		}
		if again := new(chunkMemory).decode(&v, c.encode(nil)); v.Err != nil || !slices.Equal(again, c) {
			t.Errorf("%v came back as %v, with %v", c, again, v.Err)
		}
	})
}
