package feeds

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// pairsPerRow is how many of a feed's pairs weigh as much as a row, when a deletion looks at them.
const pairsPerRow = 16

// detach removes the feeds of a deleted database. Otherwise they stay, and forget how far they had come
// in what is deleted.
func detach(tx *kernel.Txn, d *kernel.Deletion) error {
	if r := d.Resource; r != nil && r.Kind != kernel.SetKind && r.Kind != kernel.TopicKind {
		return nil
	}
	var all []*feed
	tx.Scan(feedsKey(&tx.View), func(rest, value []byte) bool {
		f := new(feed)
		f.principal, f.name, _ = strings.Cut(string(rest), "\x00")
		all = append(all, f)
		return tx.DecodeCopy(value, &f.Feed) && tx.Spend(len(value))
	})
	for _, f := range all {
		if err := f.detach(tx, d); err != nil || !tx.Spend(0) {
			return err
		}
	}
	return nil
}

func (f *feed) detach(tx *kernel.Txn, d *kernel.Deletion) error {
	v := &tx.View
	var sources []int
	for i, s := range f.Sources {
		source := v.Source(s.Set, s.Topic).Definition
		if d.Resource == nil || d.Resource == source {
			sources = append(sources, i)
		}
		if d.OfDatabase() {
			if err := d.Permit(v, source); err != nil {
				return err
			}
		}
	}
	if sources == nil || d.Partition != nil && len(f.Partitions) > 0 && !slices.Contains(f.Partitions, d.Partition.Name) {
		return nil
	}
	makeSparse(tx, f)
	if err := f.requireFinished(v, d, sources); err != nil {
		return err
	}
	if d.OfDatabase() {
		f.remove(tx)
		return nil
	}
	for _, i := range sources {
		// INVARIANT(feeds-start-over): A feed misses no event of a source or a partition that was deleted and written again.
		if d.Partition != nil {
			tx.Writes.Delete(f.cursorsKey(i).Last(d.Partition.Name))
		} else {
			tx.Clear(f.cursorsKey(i))
		}
	}
	// An open offer may pass purged events there, and its ack would bring the cursor back.
	if offer := new(statepb.Offer); tx.Load(f.offerKey(), offer) {
		offer.Moves = slices.DeleteFunc(offer.Moves, func(move *statepb.Move) bool {
			return slices.Contains(sources, int(move.Source)) && (d.Partition == nil || move.Partition == d.Partition.Name)
		})
		tx.Save(f.offerKey(), offer)
	}
	return nil
}

func (f *feed) requireFinished(v *kernel.View, d *kernel.Deletion, sources []int) (err error) {
	var partitions []partition
	if d.Partition != nil {
		partitions = []partition{{d.Partition.Name, d.Partition.Id}}
	} else {
		partitions = partitionsOf(v, f)
	}
	stats := newStatsReader(v, f)
	for _, i := range sources {
		if v.Work += len(partitions) / pairsPerRow; !f.Covered[i] || !v.Spend(0) {
			continue
		}
		check := func(p pair) {
			// INVARIANT(feeds-stop-deletion): No event is deleted before every feed has acknowledged it.
			if lag := stats.unread(p); lag > 0 && err == nil {
				err = streams.Pinned(subscriptionOf(v, f, i, p.name).Resource, lag, fmt.Sprintf("feed %q of principal %q", f.name, f.principal))
			}
		}
		eachPair(v, f, i, partitions, check)
	}
	return err
}
