package kernel

import (
	"bytes"
	"slices"

	"github.com/keyload/keyload/internal/store"
)

// Span is the keys under a prefix whose rest is at least From and below To, in a direction.
type Span struct {
	Prefix   Key
	From, To Key // Nil is no bound.
	Backward bool
	// Also adds the keys under another prefix to a span that goes forward. Of two with one rest, Prefix has it.
	Also Key
}

// Narrow leaves out the keys whose rest is before from, or not before to.
func (s *Span) Narrow(from, to Key) {
	if bytes.Compare(from, s.From) > 0 {
		s.From = from
	}
	if to != nil && (s.To == nil || bytes.Compare(to, s.To) < 0) {
		s.To = to
	}
}

// Skip leaves out the keys that come no later than one, in the span's direction.
func (s *Span) Skip(rest Key) {
	if s.Backward {
		s.Narrow(nil, rest)
	} else {
		s.Narrow(append(slices.Clip(rest), 0), nil)
	}
}

// ScanSpan visits the keys of a span, giving each without the prefix.
func (v *View) ScanSpan(s Span, visit func(rest, value []byte) bool) {
	if s.Also != nil {
		v.scanBoth(s, visit)
		return
	}
	from, to, scan := slices.Concat(s.Prefix, s.From), slices.Concat(s.Prefix, s.To), store.Reader.Scan
	if s.To == nil {
		to = s.Prefix.end()
	}
	if s.Backward {
		scan = store.Reader.ScanBackward
	}
	v.Fail(scan(v.Store, from, to, func(k, value []byte) bool { return visit(k[len(s.Prefix):], value) && v.Err == nil }))
}

func (v *View) scanBoth(s Span, visit func(rest, value []byte) bool) {
	other, more := Span{Prefix: s.Also, From: s.From, To: s.To}, true
	step := func(rest, value []byte) bool {
		more = more && visit(rest, value)
		return more
	}
	s.Also = nil
	v.ScanSpan(s, func(rest, value []byte) bool {
		before := other
		before.Narrow(nil, rest)
		v.ScanSpan(before, step)
		other.Skip(rest)
		return step(rest, value)
	})
	if more {
		v.ScanSpan(other, step)
	}
}

// DeleteAllUnder deletes the keys that start with prefix, however many they are.
func (tx *Txn) DeleteAllUnder(prefix Key) { tx.Writes.DeleteRange(prefix, prefix.end()) }

// Clear is DeleteAllUnder for a prefix that often has few keys or none. Each deleted range slows reads a
// little, until the store's next checkpoint.
func (tx *Txn) Clear(prefix Key) {
	const few = 16
	if tx.DeleteUnder(prefix, few) == few {
		tx.DeleteAllUnder(prefix)
	}
}
