package store

import (
	"slices"

	"github.com/keyload/keyload/internal/varint"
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

// ClusterVersion is Version, and never zero.
func (a AppliedState) ClusterVersion() uint32 { return max(a.Version, 1) }

// Append appends the encoding of all but Version, which files have in their headers.
func (a AppliedState) Append(dst []byte) []byte {
	return append(varint.Append(dst, a.Index, a.Term, uint64(a.Time), a.ConfigIndex), a.Config...)
}

// ParseAppliedState reads what Append wrote.
func ParseAppliedState(b []byte) (AppliedState, error) {
	d := varint.NewReader(b)
	a := AppliedState{Index: d.Number(), Term: d.Number(), Time: int64(d.Number()), ConfigIndex: d.Number()}
	if d.Failed() {
		return AppliedState{}, corrupt("malformed applied state")
	}
	if d.More() {
		a.Config = slices.Clone(d.Rest())
	}
	return a, nil
}
