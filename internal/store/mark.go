package store

import (
	"encoding/binary"
	"slices"
)

// Mark names the Raft entry up to which the content is applied. The store only keeps it.
type Mark struct {
	Index, Term uint64
	Time        int64
	ConfigIndex uint64
	Config      []byte
}

// Append appends the mark's encoding to dst.
func (m Mark) Append(dst []byte) []byte {
	for _, n := range []uint64{m.Index, m.Term, uint64(m.Time), m.ConfigIndex} {
		dst = binary.AppendUvarint(dst, n)
	}
	return append(dst, m.Config...)
}

// ParseMark reads what Append wrote.
func ParseMark(b []byte) (Mark, error) {
	d := decoder{rest: b}
	m := Mark{Index: d.number(), Term: d.number(), Time: int64(d.number()), ConfigIndex: d.number()}
	if d.bad {
		return Mark{}, corrupt("malformed mark")
	}
	if d.more() {
		m.Config = slices.Clone(d.rest)
	}
	return m, nil
}
