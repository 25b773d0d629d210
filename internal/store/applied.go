package store

import (
	"encoding/binary"
	"slices"
)

// AppliedState names the Raft entry up to which the content is applied. The store only keeps it.
type AppliedState struct {
	Index, Term uint64
	Time        int64
	ConfigIndex uint64
	Config      []byte
	// Version is the cluster's version. Zero stands for 1.
	Version uint32
}

// Append appends the mark's encoding to dst.
func (m AppliedState) Append(dst []byte) []byte {
	for _, n := range []uint64{m.Index, m.Term, uint64(m.Time), m.ConfigIndex} {
		dst = binary.AppendUvarint(dst, n)
	}
	return append(dst, m.Config...)
}

// ParseAppliedState reads what Append wrote.
func ParseAppliedState(b []byte) (AppliedState, error) {
	d := decoder{rest: b}
	m := AppliedState{Index: d.number(), Term: d.number(), Time: int64(d.number()), ConfigIndex: d.number()}
	if d.bad {
		return AppliedState{}, corrupt("malformed mark")
	}
	if d.more() {
		m.Config = slices.Clone(d.rest)
	}
	return m, nil
}
