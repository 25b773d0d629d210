package snapshot

import (
	"bytes"

	"github.com/keyload/keyload/internal/store"
)

// tally counts a snapshot's operations, and checks that they are such as an export produces, so
// that a snapshot that verifies also restores.
type tally struct {
	Info
	table    func(key, value []byte) error
	refusal  error // From table.
	disorder bool

	key, list []byte // The last of each.
	position  uint64
}

func (t *tally) require(ok bool) { t.disorder = t.disorder || !ok }

func (t *tally) Append([]byte) uint64 {
	t.Records++
	return t.Records
}

func (t *tally) Put(key, value []byte) {
	t.require(len(key) <= store.MaxKeyBytes && (t.Keys == 0 || bytes.Compare(t.key, key) < 0))
	t.key = append(t.key[:0], key...)
	t.Keys++
	if t.table != nil && t.refusal == nil && !t.disorder {
		t.refusal = t.table(key, value)
	}
}

func (t *tally) Extend(name []byte, position, _ uint64) {
	if order := bytes.Compare(t.list, name); order != 0 {
		t.require(order < 0 && len(name) <= store.MaxKeyBytes)
		t.list, t.position = append(t.list[:0], name...), 0
	}
	t.position++
	t.require(position == t.position)
	t.ListEntries++
}

func (t *tally) Index(_, record uint64) {
	t.require(record <= store.MaxRecords)
	t.IDs++
}

func (t *tally) Rewrite(uint64, []byte) { t.disorder = true }
func (t *tally) Delete([]byte)          { t.disorder = true }
