package store_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/internal/store"
)

// Keys are ordered only once their first byte has been scanned, so here scans are few and narrow.
func TestAFirstScanSeesEarlierWrites(t *testing.T) {
	firstBytes := rapid.ByteRange(0xf8, 0xff)
	scan := func(t *rapid.T, m model, r store.Reader) {
		from := firstBytes.Draw(t, "from")
		to := rapid.SampledFrom([][]byte{{from, '3'}, {min(from, 0xfe) + 1}, {min(from, 0xfe) + 1, '3'}, nil}).Draw(t, "to")
		ok(t, m.checkScan(r, string([]byte{from}), to))
	}
	rapid.Check(t, func(rt *rapid.T) {
		s := must(store.Open(newPath(t), store.Options{}))
		m := &machine{store: s, published: newModel()}
		defer m.close(rt)
		change := func(t *rapid.T) {
			tx, staged := must(s.Begin()), m.published.clone()
			defer tx.Abort()
			for i := range 12 {
				key := fmt.Sprint(string([]byte{firstBytes.Draw(t, "first byte")}), rapid.IntRange(0, 5).Draw(t, "key"))
				if tx.RareScans = i%2 == 0; i == 7 {
					both{tx, &staged}.deleteRange(key, key[:1]+"4")
				} else if i%3 == 0 {
					both{tx, &staged}.delete(key)
				} else {
					both{tx, &staged}.put(key, fmt.Sprint(m.index))
				}
				if rapid.IntRange(0, 40).Draw(t, "scan") == 20 {
					scan(t, staged, tx)
				}
			}
			if m.index++; m.index%4 != 0 {
				tx.Keep()
				tx.Publish(store.AppliedState{Index: m.index})
				m.published = staged
			}
		}
		rt.Repeat(map[string]func(*rapid.T){
			"change": change, "change more": change, "hold": m.Hold,
			"checkpoint": func(t *rapid.T) { ok(t, s.Checkpoint()) },
			"scan": func(t *rapid.T) {
				for _, held := range m.views {
					scan(t, held.model, held.View)
				}
			},
		})
	})
}
