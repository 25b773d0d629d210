package fsm

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"slices"
	"sort"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// page gathers items until there are enough, or more than any encoding could fit.
type page[T commands.Message] struct {
	items           []T
	limit, maxBytes int
	bytes           int
}

// newPage takes a request's limit and max_bytes; 0 is the default.
func newPage[T commands.Message](limit, maxBytes uint32) *page[T] {
	return &page[T]{limit: cmp.Or(int(limit), commands.DefaultPageItems), maxBytes: cmp.Or(int(maxBytes), commands.MaxReplyBytes)}
}

func (p *page[T]) add(item T) {
	p.items = append(p.items, item)
	p.bytes += item.SizeVT()
}

func (p *page[T]) full() bool { return len(p.items) >= p.limit || p.bytes > p.maxBytes }

// fit returns the reply with as many of the page's first items as its bytes allow.
func fit[T, R commands.Message](v *view, p *page[T], reply func(items []T) R) (R, error) {
	// INVARIANT(page-fits-whole): A reply, with its envelope and cursor, is within max_bytes as its
	// caller receives it.
	whole := reply(p.items)
	if v.encoding.Fits(whole, len(p.items), p.maxBytes) {
		return whole, nil
	}
	fitting := sort.Search(len(p.items)-1, func(i int) bool { return !v.encoding.Fits(reply(p.items[:i+1]), i+1, p.maxBytes) })
	if fitting <= 0 {
		var none R
		return none, commands.BudgetExceeded.Errorf("not even one item fits in a reply of %d bytes; raise max_bytes", p.maxBytes)
	}
	return reply(p.items[:fitting]), nil
}

// list answers a request for a page of the keys under prefix. item is given the rest of a key, and
// its value until it returns; it may return nil to leave that out.
func list[I any, T interface {
	*I
	commands.Message
}, R commands.Message](v *view, prefix key, paging *commands.Paging, item func(rest string, value []byte) T, reply func([]T, *commands.More) R) (R, error) {
	selected := slices.Clip(prefix).last(paging.Prefix)
	from := selected
	if paging.Cursor != "" {
		cursor, err := v.openCursor(prefix, paging.Cursor)
		if err != nil {
			var none R
			return none, err
		}
		if next := append(slices.Concat(prefix, v.reveal(cursor.After)), 0); slices.Compare(next, from) > 0 {
			from = next
		}
	}
	p := newPage[T](paging.Limit, 0)
	var names []string
	var last string
	stopped := false
	v.fail(v.store.Scan(from, selected.end(), func(k, value []byte) bool {
		if stopped = !v.spend(len(value)); stopped {
			return false
		}
		name := string(k[len(prefix):])
		if found := item(name, value); found != nil {
			// Only an item that the caller may see shows that a full page is not the last.
			if stopped = p.full(); stopped {
				return false
			}
			p.add(found)
			names = append(names, name)
		}
		last = name
		return true
	}))
	return fit(v, p, func(items []T) R {
		switch {
		case len(items) < len(p.items):
			return reply(items, v.more(prefix, &statepb.Cursor{After: v.conceal(prefix, names[len(items)-1])}))
		case stopped:
			return reply(items, v.more(prefix, &statepb.Cursor{After: v.conceal(prefix, last)}))
		}
		return reply(items, &commands.More{})
	})
}

// conceal encrypts the name at which a page of a list ends.
func (v *view) conceal(prefix key, name string) []byte {
	// INVARIANT(cursors-hide-names): A page may end at a name that its caller may not know of.
	nonce := v.tag(append(key{'n'}, prefix...), []byte(name))
	return append(nonce[:], v.mask(nonce[:], []byte(name))...)
}

func (v *view) reveal(concealed []byte) []byte {
	return v.mask(concealed[:sealBytes], concealed[sealBytes:])
}

// mask is its own inverse.
func (v *view) mask(nonce, text []byte) []byte {
	secret := key{'m'}.last(string(v.cluster.Secret)).digest()
	block, _ := aes.NewCipher(secret[:]) // Only a key's length can be wrong.
	masked := make([]byte, len(text))
	cipher.NewCTR(block, append(slices.Clip(nonce), 0, 0, 0, 0)).XORKeyStream(masked, text)
	return masked
}
