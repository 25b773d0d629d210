package tree

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keyload/keyload/internal/store/internal/segment"
)

// liveBytes adds up all that a reference leads to.
func liveBytes(t *rapid.T, tree *Tree, ref Ref) (total int64, depth int) {
	n, err := tree.node(ref, true)
	if err != nil {
		t.Fatal(err)
	}
	for i := range n.count() {
		if e := n.entry(i); n.level > 0 {
			below, _ := liveBytes(t, tree, e.ref())
			total += below
		} else if e.blobs() {
			total += int64(e.ref().Length)
		}
	}
	return total + int64(ref.Length), n.level
}

// Long keys make the tree deep with few of them.
func TestTheTreeAgreesWithAMap(t *testing.T) {
	deepest := 0
	rapid.Check(t, func(rt *rapid.T) {
		check := func(err error) {
			if err != nil {
				rt.Fatal(err)
			}
		}
		folder, err := segment.OpenScratch("")
		check(err)
		defer folder.Close()
		w := folder.NewSet().NewWriter(0, func(int) {})
		tree, model := Open(w.Set(), Ref{}), map[string]string{}
		padding := strings.Repeat(" ", rapid.SampledFrom([]int{0, 300, 1500, MaxKeyBytes - 4}).Draw(rt, "padding"))
		keyAt := func(n int) string { return fmt.Sprintf("%04d%s", n, padding[:len(padding)*min(n%5, 1)]) }
		for range 8 {
			var changes []Change
			for n := rapid.IntRange(0, 200).Draw(rt, "start"); n < 200; n += 1 + rapid.SampledFrom([]int{0, 0, 0, 0, 1, 40}).Draw(rt, "gap") {
				c := Change{Key: []byte(keyAt(n)), Op: rapid.SampledFrom([]Op{Put, Put, Put, Put, Put, Delete, Move, MoveBlob, DeleteRange}).Draw(rt, "op")}
				switch c.Op {
				case Put:
					c.Value = bytes.Repeat([]byte{byte(len(model))}, rapid.SampledFrom([]int{0, 50, InlineBytes, InlineBytes + 1}).Draw(rt, "size"))
					model[keyAt(n)] = string(c.Value)
				case Delete:
					delete(model, keyAt(n))
				case DeleteRange:
					n += rapid.SampledFrom([]int{0, 0, 0, 3, 100}).Draw(rt, "length")
					c.Value = []byte(keyAt(n + 1))
					maps.DeleteFunc(model, func(key, _ string) bool { return string(c.Key) <= key && key < string(c.Value) })
				}
				changes = append(changes, c)
			}
			check(tree.Apply(w, segment.Nodes, changes))
			cursor := tree.Cursor()
			check(cursor.Seek(nil, false))
			for _, key := range slices.Sorted(maps.Keys(model)) {
				value, err := new(Finder).Get(&tree, []byte(key))
				if check(err); string(cursor.Key()) != key || value == nil || string(value) != model[key] {
					rt.Fatalf("the cursor is at %.4q, and %.4q has %d bytes", cursor.Key(), key, len(value))
				}
				check(cursor.Next(false))
			}
			var counted int64
			if tree.root != (Ref{}) {
				total, depth := liveBytes(rt, &tree, tree.root)
				counted, deepest = total, max(deepest, depth)
			}
			for _, u := range w.Set().Segments() {
				counted -= u.Live
			}
			if cursor.Key() != nil || counted != 0 {
				rt.Fatalf("%.4q is left over, and %d live bytes are not counted", cursor.Key(), counted)
			}
		}
		if tree.Evict(tree.root.Segment); tree.cache.get(tree.root) != nil {
			rt.Fatal("the root is still cached after its segment was evicted")
		}
	})
	if deepest < 4 {
		t.Errorf("no tree had more than %d levels of branches", deepest)
	}
}

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func FuzzNode(f *testing.F) {
	f.Add([]byte("\x02\x00kv\x00\x00\x04\x00\x01\x00\x00"), []byte("k"))
	f.Fuzz(func(t *testing.T, data, key []byte) {
		var n node
		if n.parse(Ref{}, data) != nil {
			return
		}
		if i, found := n.search(0, key); found && !bytes.Contains(data, slices.Concat(key, n.entry(i).value())) {
			t.Fatal("found a value that is not in the node")
		}
		n.entry(n.childOf(key)).ref()
	})
}
