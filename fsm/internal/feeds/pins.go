package feeds

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/fsm/internal/streams"
)

// writePins brings a feed's pins in line with the sources that it covers. It has one for each
// partition that it names, or else one for each source.
func writePins(tx *kernel.Txn, f *feed) {
	f.Pins = 0
	write := func(pin streams.Pin, holds bool) {
		if pin.Tenant, pin.Database, pin.Principal, pin.Reader = tx.Tenant, tx.Database, f.principal, f.name; holds {
			tx.Writes.Put(pin.Key(), []byte{})
			f.Pins++
		} else {
			tx.Writes.Delete(pin.Key())
		}
	}
	for _, name := range f.Partitions {
		write(streams.Pin{Partition: name}, slices.Contains(f.Covered, true))
	}
	for i, s := range f.Sources {
		if source := tx.Source(s.Set, s.Topic); len(f.Partitions) == 0 {
			write(streams.Pin{Kind: source.Kind, Source: source.Name}, f.Covered[i])
		}
	}
}

// pinningFeeds spares a view from decoding a feed for each of its partitions.
var pinningFeeds = kernel.PerRequest[kernel.Memo[streams.Pin, *feed]]()

// Checkpoint returns the sequence above which a pin's feed pins a source, if it does.
func Checkpoint(v *kernel.View, pin streams.Pin, source *kernel.Resource) (sequence uint64, pinned bool) {
	f := *pinningFeeds.Shared(v).Get(pin, func(f **feed) { *f = find(v, pin.Principal, pin.Reader) })
	if f == nil {
		v.Damaged("the pin %q has no feed", pin.Reader)
		return 0, false
	}
	wanted := &commands.Source{Topic: source.Name}
	if source.Kind == kernel.SetKind {
		wanted = &commands.Source{Set: source.Name}
	}
	i, found := slices.BinarySearchFunc(f.Sources, wanted, compareSources)
	var cursor statepb.FeedCursor
	v.Load(f.cursorsKey(i).Last(source.Partition.Name), &cursor)
	return cursor.Offset.GetSequence(), found && f.Covered[i]
}

// CountPins counts the pins of all feeds.
func CountPins(v *kernel.View) (pins uint64) {
	v.Scan(kernel.Key{feedTable}, func(_, value []byte) bool {
		var f statepb.Feed
		v.Decode(value, &f)
		pins += f.Pins
		return true
	})
	return pins
}
