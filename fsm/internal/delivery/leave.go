package delivery

import (
	"bytes"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Leave removes all that a pool knows of a partition that is being deleted.
func Leave(tx *kernel.Txn, pool Pool, p *kernel.Partition) {
	d := directoryOf(&tx.View, pool)
	tx.Clear(d.rateLogOf(p).prefix)
	var lone statepb.LoneClaim
	if tx.Load(d.key(spaceLoneClaim), &lone) && bytes.Equal(lone.Rows, pool.In(&tx.View, p).prefix) {
		tx.Writes.Delete(d.key(spaceLoneClaim))
	}
	var entry statepb.DirectoryEntry
	if key := d.key(spaceEntries).Last(p.Name); tx.Load(key, &entry) {
		for line, place := range entry.Places {
			d.move(tx, timeline(line), p.Name, place, leasequeue.Never)
		}
		// INVARIANT(deleted-leases-hold-no-limit): The leases of a deleted partition leave their places to others.
		d.Leased -= entry.Leased
		tx.Writes.Delete(key)
		d.save(tx)
	}
}
