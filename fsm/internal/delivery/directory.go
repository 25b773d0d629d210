package delivery

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// A directory lets a receive find the partitions of a pool that have work, and sum their leases,
// without visiting the others. The first receive that needs it builds it, in steps. From then on, each
// command that changes a part files its partition again.
type directory struct {
	statepb.Directory
	exists bool
	pool   Pool
	Settings
}

// A timeline orders partitions by a time, and then by when they were put there.
type timeline byte

const (
	work     timeline = iota // when a receive has something to do there
	suspects                 // when one can take a suspect
	lapses                   // when the first lease ends, if leases are summed
	limited                  // when it has work, if its own limits hold that back
	timelines
)

// filesPerStep bounds the partitions that one command files for one reason.
const filesPerStep = 500

var directories = kernel.PerView[kernel.Memo[uint64, directory]]()

func directoryOf(v *kernel.View, pool Pool) *directory {
	s := pool.Settings()
	d := directories.Shared(v).Get(s.Number, func(d *directory) { d.exists = v.Load(s.key(spaceDirectory), &d.Directory) })
	d.pool, d.Settings = pool, s
	return d
}

// upToDate reports whether every partition is filed under today's limits, and since the last restore.
func (d *directory) upToDate(v *kernel.View) bool { return d.Complete && d.sameTerms(v) }

func (d *directory) sameTerms(v *kernel.View) bool {
	return d.exists && int(d.Incarnations) == len(v.Cluster.Incarnations) &&
		(d.Directory.Limits == d.Settings.Limits || proto.Equal(d.Directory.Limits, d.Settings.Limits))
}

// adoptTerms starts the build again if the entries were computed under other terms, and reports whether it did.
func (d *directory) adoptTerms(tx *kernel.Txn) bool {
	// INVARIANT(directory-follows-the-limits): What waited for a limit goes out once that is lifted.
	if d.sameTerms(&tx.View) {
		return false
	}
	d.exists, d.Complete, d.FiledThrough, d.AppendsThrough = true, false, "", tx.Position
	d.Directory.Limits, d.Incarnations = proto.CloneOf(d.Settings.Limits), uint32(len(tx.Cluster.Incarnations))
	return true
}

func (d *directory) save(tx *kernel.Txn) {
	tx.Save(d.key(spaceDirectory), &d.Directory)
	tx.Signal(d.changes())
}

// build takes one step toward being up to date, and reports whether it is.
func (d *directory) build(tx *kernel.Txn) bool {
	if d.adoptTerms(tx); d.Complete {
		return true
	}
	var names []string
	tx.PartitionsAfter(d.FiledThrough, func(name string) bool {
		names = append(names, name)
		return len(names) < filesPerStep
	})
	// INVARIANT(directory-covers-earlier-work): What a partition held before there was a directory is found too.
	for _, name := range names {
		d.file(tx, tx.PartitionNamed(name), false)
		d.FiledThrough = name
	}
	d.Complete = len(names) < filesPerStep
	d.save(tx)
	return d.Complete
}

// catchUp files the partitions whose entries time or appends have outdated. It reports whether that was all.
func (d *directory) catchUp(tx *kernel.Txn, appends bool) bool {
	var names []string
	if d.sumsLeases() {
		names = d.dueWithin(&tx.View, kernel.Everywhere, lapses, filesPerStep)
	}
	if appends {
		d.pool.AppendedAfter(&tx.View, d.AppendsThrough, func(position uint64, name string) bool {
			d.AppendsThrough, names = position, append(names, name)
			return len(names) < filesPerStep
		})
	}
	for _, name := range names {
		d.file(tx, tx.PartitionNamed(name), false)
	}
	if len(names) > 0 {
		d.save(tx)
	}
	return len(names) < filesPerStep
}

func (d *directory) hasAppends(v *kernel.View) (found bool) {
	d.pool.AppendedAfter(v, d.AppendsThrough, func(uint64, string) bool {
		found = true
		return false
	})
	return found
}

// file brings a partition's entry up to date, and reports whether that changed it. One that has work
// keeps its turn, unless it has just been served.
func (d *directory) file(tx *kernel.Txn, p *kernel.Partition, served bool) (changed bool) {
	times, leased := d.timesOf(&tx.View, d.pool.In(&tx.View, p))
	var entry statepb.DirectoryEntry
	entryKey := d.key(spaceEntries).Last(p.Name)
	if !tx.Load(entryKey, &entry) {
		entry.Places = make([][]byte, timelines)
	}
	changed = d.adoptTerms(tx) || entry.Leased != leased
	d.Leased, entry.Leased = d.Leased+leased-entry.Leased, leased
	for line := range timelines {
		place, was := entry.Places[line], int64(leasequeue.Never)
		if len(place) > 0 {
			was = int64(binary.BigEndian.Uint64(place))
		}
		// INVARIANT(partitions-take-turns): A partition that was served goes behind all others that have work.
		if is := max(times[line], tx.Now); is != max(was, tx.Now) || served && is == tx.Now {
			entry.Places[line], changed = d.move(tx, line, p.Name, place, is), true
		}
	}
	switch {
	case !changed:
	case slices.ContainsFunc(entry.Places, func(place []byte) bool { return len(place) > 0 }):
		tx.Save(entryKey, &entry)
	default:
		tx.Writes.Delete(entryKey)
	}
	return changed
}

func (d *directory) timesOf(v *kernel.View, p Part) (times [timelines]int64, leased uint64) {
	times = [...]int64{leasequeue.Never, leasequeue.Never, leasequeue.Never, leasequeue.Never}
	if p.Len() == 0 && p.SourceEnd == 0 {
		return times, 0
	}
	if !p.Paused {
		times[work], times[suspects], times[limited] = d.schedule(v, p)
	}
	if d.sumsLeases() {
		times[lapses], leased = p.nextLapse(v), p.leased(v)
	}
	return times, leased
}

// schedule returns a part's times in the timelines of work, suspects and the limited.
func (s Settings) schedule(v *kernel.View, p Part) (work, suspect, limited int64) {
	due, allowed := p.nextDue(v), s.within(v, p).at
	work, suspect, limited = max(due, allowed), leasequeue.Never, leasequeue.Never
	if p.HasSuspects() {
		suspect, due = allowed, v.Now
	}
	if allowed > due {
		limited = due
	}
	return work, suspect, limited
}

// move takes a partition from a place in a timeline to the back at a time, and returns the new place.
func (d *directory) move(tx *kernel.Txn, line timeline, partition string, from []byte, to int64) []byte {
	if len(from) > 0 {
		tx.Writes.Delete(append(d.timeline(line), from...))
	}
	if to == leasequeue.Never {
		return nil
	}
	d.Turns++
	place := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(to)), d.Turns)
	tx.Writes.Put(append(d.timeline(line), place...), []byte(partition))
	return place
}

func (d *directory) timeline(line timeline) kernel.Key { return d.key(spaceTimelines + byte(line)) }

// refiling files a partition again when the command that changed it ends.
type refiling struct {
	tx        *kernel.Txn
	pool      Pool
	partition *kernel.Partition
	pending   bool
}

type partName struct {
	pool      uint64
	partition *kernel.Partition
}

var refilings = kernel.PerRequest[kernel.Memo[partName, refiling]]()

// Modify comes with any change to a pool's part, other than by a receive or an append to its source.
func Modify(tx *kernel.Txn, pool Pool, p *kernel.Partition) {
	d := directoryOf(&tx.View, pool)
	if !d.exists {
		return
	}
	r := refilings.Shared(&tx.View).Get(partName{d.Number, p}, func(*refiling) {})
	// INVARIANT(directory-follows-changes): No work is hidden from a receive on all partitions.
	if !r.pending {
		*r = refiling{tx, pool, p, true}
		tx.FlushOnKeep(r)
	}
}

// Flush implements kernel.Flusher.
func (r *refiling) Flush() error {
	r.pending = false
	if d := directoryOf(&r.tx.View, r.pool); d.file(r.tx, r.partition, false) {
		d.save(r.tx)
	}
	return nil
}
