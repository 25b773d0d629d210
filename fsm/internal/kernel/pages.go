package kernel

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"slices"
	"sort"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Page gathers items until there are enough, or more than any encoding could fit.
type Page[T commands.Message] struct {
	Items           []T
	limit, maxBytes int
	bytes           int
}

// NewPage takes a request's limit and max_bytes; 0 is the default.
func NewPage[T commands.Message](limit, maxBytes uint32) *Page[T] {
	return &Page[T]{limit: cmp.Or(int(limit), commands.DefaultPageItems), maxBytes: cmp.Or(int(maxBytes), commands.MaxReplyBytes)}
}

func (p *Page[T]) Add(item T) {
	p.Items = append(p.Items, item)
	p.bytes += item.SizeVT()
}

// Limit is how many items it takes at most.
func (p *Page[T]) Limit() int { return p.limit }

func (p *Page[T]) Full() bool { return len(p.Items) >= p.limit || p.bytes > p.maxBytes }

// FitPage returns the reply with as many of the page's first items as its bytes allow.
func FitPage[T, R commands.Message](v *View, p *Page[T], reply func(items []T) R) (R, error) {
	// INVARIANT(page-fits-whole): A reply, with its envelope and cursor, is within max_bytes as its
	// caller receives it.
	whole := reply(p.Items)
	if v.Encoding.Size(whole) <= p.maxBytes {
		return whole, nil
	}
	fitting := sort.Search(len(p.Items)-1, func(i int) bool { return v.Encoding.Size(reply(p.Items[:i+1])) > p.maxBytes })
	if fitting <= 0 {
		var none R
		return none, commands.BudgetExceeded.Errorf("not even one item fits in a reply of %d bytes; raise max_bytes", p.maxBytes)
	}
	return reply(p.Items[:fitting]), nil
}

// NamesSpan is the keys under prefix that paging selects.
func NamesSpan(prefix Key, paging *commands.Paging) Span {
	if paging.Prefix == "" {
		return Span{Prefix: prefix}
	}
	return Span{Prefix: prefix, From: Key(paging.Prefix), To: Key(paging.Prefix).end()}
}

// List answers a request for a page of the keys under prefix. item is given the rest of a key, and
// its value until it returns; it may return nil to leave that out.
func List[I any, T interface {
	*I
	commands.Message
}, R commands.Message](v *View, prefix Key, paging *commands.Paging, item func(rest string, value []byte) T, reply func([]T, *commands.More) R) (R, error) {
	return ListSpan(v, NamesSpan(prefix, paging), prefix, paging.Limit, paging.Cursor, item, reply)
}

// ListSpan is List for any span. Its cursors are good for one subject.
func ListSpan[I any, T interface {
	*I
	commands.Message
}, R commands.Message](v *View, span Span, subject Key, limit uint32, cursor string, item func(rest string, value []byte) T, reply func([]T, *commands.More) R) (R, error) {
	if cursor != "" {
		opened, err := v.OpenCursor(subject, cursor)
		if err != nil {
			var none R
			return none, err
		}
		span.Skip(v.reveal(opened.After))
	}
	p := NewPage[T](limit, 0)
	names := make([]string, 0, min(p.limit, 32))
	p.Items = make([]T, 0, cap(names))
	var last string
	stopped := false
	v.ScanSpan(span, func(rest, value []byte) bool {
		if stopped = !v.Spend(len(value)); stopped {
			return false
		}
		name := string(rest)
		if found := item(name, value); found != nil {
			// Only an item that the caller may see shows that a full page is not the last.
			if stopped = p.Full(); stopped {
				return false
			}
			p.Add(found)
			names = append(names, name)
		}
		last = name
		return true
	})
	return FitPage(v, p, func(items []T) R {
		switch {
		case len(items) < len(p.Items):
			return reply(items, v.MorePages(subject, &statepb.Cursor{After: v.conceal(subject, names[len(items)-1])}))
		case stopped:
			return reply(items, v.MorePages(subject, &statepb.Cursor{After: v.conceal(subject, last)}))
		}
		return reply(items, &commands.More{})
	})
}

// conceal encrypts the name at which a page of a list ends.
func (v *View) conceal(subject Key, name string) []byte {
	// INVARIANT(cursors-hide-names): A page may end at a name that its caller may not know of.
	nonce := v.mac(append(Key{'n'}, subject...), []byte(name))
	return append(nonce[:], v.mask(nonce[:], []byte(name))...)
}

func (v *View) reveal(concealed []byte) []byte {
	return v.mask(concealed[:sealBytes], concealed[sealBytes:])
}

// mask is its own inverse.
func (v *View) mask(nonce, text []byte) []byte {
	secret := Key{'m'}.Last(string(v.Cluster.Secret)).Digest()
	block, _ := aes.NewCipher(secret[:]) // Only a key's length can be wrong.
	masked := make([]byte, len(text))
	cipher.NewCTR(block, append(slices.Clip(nonce), 0, 0, 0, 0)).XORKeyStream(masked, text)
	return masked
}

// MaxItemBytes is what the items of a reply may take, beside its stamp and its cursor.
const MaxItemBytes = commands.MaxReplyBytes - 4096

// ItemSize bounds what an item adds to a reply, in any encoding.
func ItemSize(data, headers []byte, names ...string) uint32 {
	size := 512 + len(data) + len(headers) // Field names, numbers, times and a token.
	for _, name := range names {
		size += 2 * len(name) // JSON escapes quotes and backslashes.
	}
	return uint32(size)
}
