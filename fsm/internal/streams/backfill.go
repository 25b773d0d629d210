package streams

import (
	"bytes"
	"strings"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// A step of a backfill takes in about this much, since callers wait meanwhile.
const (
	backfillEvents = 500
	backfillBytes  = 1 << 20
)

// newBackfillPlanner goes once through all partitions, for the events that version 1 wrote without postings.
func newBackfillPlanner() func(*kernel.View) []*statepb.BackfillStep {
	var from kernel.Key
	finished := false
	return func(v *kernel.View) (due []*statepb.BackfillStep) {
		if finished || !v.Follows(rule.EventsHavePostings) {
			return nil
		}
		v.ScanFrom(kernel.Key{kernel.PartitionTable}, from, func(name, value []byte) bool {
			var p kernel.Partition
			if v.Decode(value, &p.Partition); unindexed(&p) > 0 {
				parts := strings.SplitN(string(name), "\x00", 3)
				from, due = bytes.Clone(name), append(due, &statepb.BackfillStep{Tenant: parts[0], Database: parts[1], Partition: parts[2]})
			}
			return due == nil
		})
		finished = due == nil && v.Err == nil
		return due
	}
}

// backfill takes the newest events first, so that those with postings stay one span.
func backfill(tx *kernel.Txn, m *statepb.BackfillStep) {
	tx.Tenant, tx.Database = m.Tenant, m.Database
	p := tx.PartitionNamed(m.Partition)
	high := unindexed(p)
	if high == 0 {
		return
	}
	low, postings, size := high-min(high, backfillEvents), postingSet{}, 0
	Walk(&tx.View, PartitionHistory(p), low, high, true, func(e *Event) bool {
		defer e.Release()
		if tx.Spend(e.Size); !e.Purged() {
			postings.add(tx, e, typeTerm, e.Type)
		}
		if size += e.Size; size > backfillBytes {
			low = e.Sequence - 1
		}
		return size <= backfillBytes
	})
	postings.insert(tx)
	p.IndexedFrom = low + 1
	tx.Save(p.Key(), &p.Partition)
}
