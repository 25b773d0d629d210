package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/keyload/keyload/cmd/keyload/internal/importer/scratch"
	"github.com/keyload/keyload/cmd/keyload/internal/importer/source"
	"github.com/keyload/keyload/commands"
)

// An overlap is how a file's events without IDs relate to those of earlier imports. A rerun or a
// grown file has all of an earlier file at its start, and repeats nothing of any other.
type overlap struct {
	plan    *Plan
	cluster Cluster
	batches iter.Seq2[[]entry, error]

	// present holds the indexes of the events that need not be sent.
	present bitset
	// last is the last event whose ID the cluster has, and firstNew the one after it. Either may be zero.
	last, firstNew entry
	// lastSequence and lastTime are the stored event's, unless it is purged.
	lastSequence uint64
	lastTime     int64
	// unexplained counts the purged events that are not this file's.
	unexplained int

	stored scratch.HashFile[storedEvent] // by ID
	// These are what is left of each side once equal IDs are paired: by content, and by envelope.
	otherContents, otherEnvelopes scratch.HashFile[struct{}]
	newContents, newEnvelopes     scratch.HashFile[place]
}

// A storedEvent is one that an import made the ID of.
type storedEvent struct {
	likeness
	sequence uint64
	time     int64
	// opaque says that it is erased or redacted, so that only its envelope can be compared.
	opaque, hasOccurred bool
}

func isOpaque(e *commands.Event) bool { return e.Erased || e.PartlyErased || e.Redacted }

type fileEvent struct {
	likeness
	place
}

const overlapAdvice = "If all of this file's records are new events, add --name with a name for this file alone. " +
	"If those that are identical to imported ones are the same events, add --merge, which imports only the others"

// findOverlap fails with a RecordError if it is not clear which of the file's events are new.
func (p *Plan) findOverlap(ctx context.Context, cluster Cluster, batches iter.Seq2[[]entry, error]) (*overlap, error) {
	o := &overlap{plan: p, cluster: cluster, batches: batches}
	if p.withoutIDs == 0 {
		return o, nil
	}
	files := []interface {
		Close()
		Err() error
	}{&o.stored, &o.otherContents, &o.otherEnvelopes, &o.newContents, &o.newEnvelopes}
	err := o.find(ctx)
	for _, file := range files {
		err = cmp.Or(file.Err(), err)
		file.Close()
	}
	return o, err
}

func (o *overlap) find(ctx context.Context) error {
	found := 0
	s := survey{cluster: o.cluster, visit: func(e *commands.Event) {
		// A file that has a name is compared only with those of that name.
		if name, made := nameIn(e.Id); made && (name == o.plan.options.Name || o.plan.options.Name == "") {
			event := source.NewEvent(e)
			o.stored.Add(storedIn(e).key().And(e.Id), storedEvent{likenessOf(storedIn(e), &event), e.Sequence, e.Time.AsTime().UnixNano(), isOpaque(e), e.Occurred != nil})
			found++
		}
	}}
	if err := s.run(ctx, o.plan.touched); err != nil || found+s.purged == 0 {
		return err
	}
	lastSeen, err := o.pairIDs()
	if err == nil {
		err = o.findLast(ctx, lastSeen, s.purged)
	}
	isStatedNew := o.plan.options.Name != "" && o.last.index == 0
	if err == nil && s.unreadable != "" && o.firstNew.index > 0 && !isStatedNew {
		err = &RecordError{Line: o.firstNew.line, Err: fmt.Errorf("the record has no ID, and this key may not read %q to see whether it was imported before; use a key that has the read permission, or, if all of the file is new, add --name with a name for it alone", s.unreadable)}
	}
	if err == nil && o.last.index > 0 && !o.plan.options.Merge {
		err = o.checkSuccessor(ctx)
	}
	if err != nil {
		return err
	}
	return o.pairContents(ctx, s.purged > 0)
}

// pairIDs marks the events that the survey saw, and returns the index of the last.
func (o *overlap) pairIDs() (last int, err error) {
	var events scratch.HashFile[fileEvent]
	defer events.Close()
	for e, err := range o.eventsWithoutIDs() {
		if err != nil {
			return 0, err
		}
		log := logOf(e.mutation)
		events.Add(log.key().And(e.event().Id), fileEvent{likenessOf(log, e.event()), e.place})
	}
	unpaired := map[scratch.Key]storedEvent{}
	for b := range scratch.Buckets {
		clear(unpaired)
		maps.Insert(unpaired, o.stored.Bucket(b))
		for id, e := range events.Bucket(b) {
			if stored, known := unpaired[id]; known {
				delete(unpaired, id)
				if o.present.add(e.index); e.index > last {
					last, o.lastSequence, o.lastTime = e.index, stored.sequence, stored.time
				}
			} else if !o.plan.deleted.has(e.index) {
				o.newContents.Add(e.content, e.place)
				o.newEnvelopes.Add(e.envelope, e.place)
			}
		}
		for _, other := range unpaired {
			if !other.opaque {
				o.otherContents.Add(other.content, struct{}{})
			}
			// The same stream, type and time mark an event even if its data was edited.
			if other.opaque || other.hasOccurred && !o.plan.options.Merge {
				o.otherEnvelopes.Add(other.envelope, struct{}{})
			}
		}
	}
	return last, events.Err()
}

func (o *overlap) eventsWithoutIDs() iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		for batch, err := range o.batches {
			if err != nil {
				yield(entry{}, err)
				return
			}
			for _, e := range batch {
				if e.chain != nil && !yield(e, nil) {
					return
				}
			}
		}
	}
}

// findLast goes on from the last event that was seen. If any were purged, the cluster is asked
// about those that follow. They were sent in order, so a binary search finds where they end.
func (o *overlap) findLast(ctx context.Context, lastSeen, purged int) error {
	o.unexplained = purged
	for batch, err := range o.batches {
		if err != nil {
			return err
		}
		batch = slices.DeleteFunc(batch, func(e entry) bool { return e.chain == nil || o.plan.deleted.has(e.index) && !o.present.has(e.index) })
		isNew := func(i int) bool {
			if batch[i].index <= lastSeen || purged == 0 || err != nil {
				return batch[i].index > lastSeen
			}
			var known bool
			known, err = o.cluster.hasEntry(ctx, batch[i])
			return !known
		}
		known := len(batch)
		if known > 0 && isNew(0) {
			known = 0
		} else if known > 0 && isNew(known-1) {
			known = sort.Search(known-1, isNew)
		}
		for _, e := range batch[:known] {
			if o.last = e; !o.present.has(e.index) {
				o.unexplained--
			}
		}
		if o.last.index > lastSeen {
			o.lastSequence = 0
		}
		if known < len(batch) || err != nil {
			o.firstNew = batch[min(known, len(batch)-1)]
			return err
		}
	}
	return nil
}

// checkSuccessor looks for the event that an earlier file had after the last one that both have.
//
// INVARIANT(import-files-share-nothing): A file that only begins as another did is not taken for it.
func (o *overlap) checkSuccessor(ctx context.Context) error {
	endsHere, name := o.firstNew.index == 0, o.plan.options.Name
	if endsHere && o.lastSequence == 0 {
		return nil
	}
	var followed, uncertain bool
	visit := func(events []*commands.Event) bool {
		for _, e := range events {
			// The shorter file was never imported by itself if its end is in the middle of a commit.
			if endsHere && e.Time.AsTime().UnixNano() != o.lastTime {
				return false
			}
			if eventName, made := nameIn(e.Id); made && eventName == name {
				uncertain = uncertain || isOpaque(e) && o.lastSequence > 0
				if followed = o.last.chain.isFollowedBy(e, name); followed {
					return false
				}
			}
		}
		return true
	}
	request := &commands.ReadEventsRequest{After: o.lastSequence}
	err := o.cluster.readEvents(ctx, request, visit)
	if errors.Is(err, commands.HistoryUnavailable) {
		uncertain, request.AllowGaps = uncertain || o.unexplained > 0, true
		err = o.cluster.readEvents(ctx, request, visit)
	}
	switch {
	case err != nil:
		return err
	case followed && endsHere:
		return o.ambiguous(o.last.line, "the file is like one that was imported before, but ends here, where that one went on")
	case followed:
		return o.ambiguous(o.firstNew.line, "up to here the file is like one that was imported before, and this record differs")
	case uncertain && !endsHere:
		return o.ambiguous(o.firstNew.line, "up to here the file is like one that was imported before, and whether that one went on is hidden, since later events are purged, erased or protected")
	}
	return nil
}

func (o *overlap) ambiguous(line int, cause string) error {
	advice := overlapAdvice
	if o.plan.options.Name != "" {
		advice = strings.Replace(advice, "add --name with a name", "give another --name, one", 1)
	}
	return &RecordError{Line: line, Err: fmt.Errorf("%s. Without IDs, that can mean two things. %s", cause, advice)}
}

// pairContents looks for new records that repeat the events of other files.
//
// INVARIANT(import-adds-no-edited-tail): A record is not added a second time because those before
// it have changed.
func (o *overlap) pairContents(ctx context.Context, purged bool) error {
	var suspects bitset
	count := map[scratch.Key]int{}
	for b := range scratch.Buckets {
		clear(count)
		for content := range o.otherContents.Bucket(b) {
			count[content]++
		}
		for content, e := range o.newContents.Bucket(b) {
			if count[content] == 0 {
				continue
			}
			if count[content]--; o.plan.options.Merge {
				o.present.add(e.index)
			} else {
				suspects.add(e.index)
			}
		}
	}
	for b := range scratch.Buckets {
		clear(count)
		for envelope := range o.otherEnvelopes.Bucket(b) {
			count[envelope]++
		}
		for envelope, e := range o.newEnvelopes.Bucket(b) {
			if count[envelope] > 0 && !o.present.has(e.index) {
				suspects.add(e.index)
			}
		}
	}
	if suspects == nil {
		return nil
	}
	return o.firstSuspect(ctx, suspects, purged)
}

// firstSuspect names the first record that may be a repeat, unless it is this file's own, purged.
func (o *overlap) firstSuspect(ctx context.Context, suspects bitset, purged bool) error {
	ownArePurged := false
	for e, err := range o.eventsWithoutIDs() {
		mayBeOwn := purged && e.index <= o.last.index
		if err == nil && suspects.has(e.index) && mayBeOwn && !ownArePurged {
			ownArePurged, err = o.cluster.hasEntry(ctx, e)
		}
		switch {
		case err != nil:
			return err
		case !suspects.has(e.index), mayBeOwn && ownArePurged:
		case o.plan.options.Merge:
			return &RecordError{Line: e.line, Err: errors.New("the record has no ID, and may repeat an event that is erased or protected from this key, which --merge cannot compare; remove from the file all that was imported before, and import the rest with a new --name")}
		case o.firstNew.index > 0 && o.firstNew.index < e.index:
			return o.ambiguous(o.firstNew.line, fmt.Sprintf("this record is new, but line %d looks like an event that another file brought", e.line))
		default:
			return o.ambiguous(e.line, "this record looks like an event that another file brought")
		}
	}
	return nil
}
