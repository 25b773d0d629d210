package leasequeue

import (
	"cmp"
	"slices"

	"github.com/keyload/keyload/commands"
)

// Policy says how long claims last, and what follows a failure. Durations are nanoseconds.
type Policy struct {
	Lease               int64
	MaxAttempts         uint32 // Zero is no limit.
	Backoff, MaxBackoff int64
}

// Request describes a receive.
type Request struct {
	Policy
	// Claim marks the rows taken. It is not zero, and no other claim in the table has had it.
	Claim uint64
	// Max and MaxBytes bound the items and their sizes. The first is taken whatever its size.
	Max, MaxBytes int
	// Overhead counts toward MaxBytes with each item's size.
	Overhead int
	// Alone lets it take a suspect, and then nothing else.
	Alone bool
	// Source may be nil. With Pack, its items go into a batch where they can.
	Source Source
	Pack   bool
}

// Taken is what a receive has claimed.
type Taken struct {
	Rows []*Row
	// Batch has no length if there is none.
	Batch Range
	Bytes int
	// Alone says that the one row is a suspect, and SuspectLeft that one still waits.
	Alone, SuspectLeft bool
}

// Len returns the number of items.
func (t *Taken) Len() int { return len(t.Rows) + t.Batch.Length }

type receive struct {
	*Table
	Request
	taken Taken
	due   *merge
	admission
}

// Receive claims the items that are due: those of the highest priority, and of them the oldest, first.
// If the budget runs out it may take fewer than it could, even none, but it has then cleared the way
// for the next receive.
func (t *Table) Receive(q Request) (Taken, error) {
	r := &receive{Table: t, Request: q, admission: admission{open: map[string]bool{}}}
	if err := r.run(); err != nil {
		return Taken{}, err
	}
	r.taken.SuspectLeft = t.HasSuspects()
	return r.taken, nil
}

func (r *receive) run() (err error) {
	if err := cmp.Or(r.freeKeys(), r.unpackLapsed()); err != nil {
		return err
	}
	var dueIndexes []span
	// INVARIANT(receive-skips-the-waiting): A receive reads only the indexes whose due rows it can take.
	for priority := range r.eachPriority {
		for _, index := range [...]space{dueOpen, dueLeased} {
			if due := dueBy(index.at(priority), r.now); r.totals.Rows > 0 {
				due.priority = priority
				dueIndexes = append(dueIndexes, due)
			}
		}
	}
	if r.Alone && r.totals.Suspects > 0 {
		dueIndexes = append(dueIndexes, span{index: dueSuspect, before: Never, priority: commands.MaxPriority + 1})
	}
	if r.due, err = r.merge(r.Max+1, dueIndexes...); err != nil {
		return err
	}
	if r.Source != nil {
		return r.runWithSource()
	}
	return r.fill()
}

func (r *receive) unpackLapsed() error {
	for _, b := range slices.Clone(r.totals.Batches) {
		// INVARIANT(lapsed-batches-come-back): The items of a batch whose lease has lapsed are due like any others.
		if b.Due <= r.now && !r.Exhausted() {
			if err := r.unpack(b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *receive) fill() (err error) {
	for more := true; more && err == nil && r.taken.Len() < r.Max && !r.Exhausted(); {
		more, err = r.step()
	}
	return err
}

// step deals with the first item, and reports whether to go on.
func (r *receive) step() (bool, error) {
	if r.Source != nil {
		fresh, err := r.Source.Peek(r.stillHeld)
		if err != nil {
			return false, err
		}
		if fresh != nil && (Position{fresh.Due, fresh.ID}).compare(r.due.peek()) < 0 {
			return r.admit(fresh)
		}
	}
	row, err := r.due.pop()
	switch {
	case row == nil:
		return false, err
	case row.Expired(r.now):
		return true, r.bury(row)
	case r.IsSuspect(row, r.Policy):
		return r.isolate(row)
	case !r.fits(row.Size):
		return false, nil
	}
	// INVARIANT(failed-rows-go-alone): A row that has failed before has no run behind it.
	alone := !row.joinsRuns()
	if err := r.take(row, row.indexEntries()); err != nil || alone || r.taken.Len() == r.Max {
		return true, err
	}
	return true, r.lengthen(row)
}

// IsSuspect reports whether a row that is due must go out alone, so that if it kills its worker, it
// takes no other row's last attempt with it, nor loses its own to another.
func (t *Table) IsSuspect(row *Row, p Policy) bool {
	switch lapsed := row.Claim != 0; {
	case !t.Rules.Suspects || row.Suspect:
		return row.Suspect
	case p.MaxAttempts == 0:
		// Nothing dies, but without this the others would lapse beside it for ever.
		return lapsed && row.Attempts+1 >= commands.DefaultMaxAttempts
	default:
		// INVARIANT(suspects-go-alone): After a lapse, a row's last attempt shares no receive with another.
		return (lapsed || row.Lapsed) && row.Attempts+1 >= p.MaxAttempts
	}
}

// isolate takes a suspect, or else sets it aside for a receive that can.
func (r *receive) isolate(row *Row) (more bool, err error) {
	was := row.indexEntries()
	if r.Alone && r.taken.Len() == 0 {
		r.taken.Alone = true
		return false, r.take(row, was)
	}
	row.Suspect = true
	return true, r.save(row, was)
}

// HasSuspects reports whether rows wait for a receive that can take one alone.
func (t *Table) HasSuspects() bool { return t.totals.Suspects > 0 }

func (r *receive) fits(size uint32) bool {
	return r.taken.Len() == 0 || r.taken.Bytes+int(size)+r.Overhead <= r.MaxBytes
}

func (r *receive) take(row *Row, was indexEntries) error {
	r.taken.Rows, r.taken.Bytes = append(r.taken.Rows, row), r.taken.Bytes+int(row.Size)+r.Overhead
	return r.claim(row, was, r.Request.Claim, r.Policy)
}

// lengthen lets the row behind the end of a run compete for a place in this receive.
func (r *receive) lengthen(end *Row) error {
	for end.Key != "" && !r.Exhausted() {
		next, err := r.after(end)
		switch {
		case err != nil:
			return err
		case next == nil:
			r.open[end.Key] = true
			return nil
		case !next.Expired(r.now):
			if next.Due <= r.now && next.joinsRuns() {
				r.due.push(queued{Position: Position{next.Due, next.Id}, priority: next.Priority})
			}
			return nil
		}
		if err := r.bury(next); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) claim(row *Row, was indexEntries, claim uint64, p Policy) error {
	if err := t.voidRun(row); err != nil {
		return err
	}
	if row.Claim != 0 {
		t.recordFailure(row, row.lapse())
		row.Lapsed = t.Rules.Suspects
	}
	// INVARIANT(claims-do-not-overlap): A claim moves the row's due time past its whole lease.
	row.Claim, row.Due = claim, t.now+p.Lease
	row.Attempts++
	row.Last, row.Suspect = p.spent(row), false
	return t.save(row, was)
}

func (p Policy) spent(row *Row) bool { return p.MaxAttempts != 0 && row.Attempts >= p.MaxAttempts }

// Claim claims one row if it is still due at exactly that time, is due by now, and is next for its
// key. Otherwise it takes nothing, and the row is as it was.
func (t *Table) Claim(id uint64, due int64, q Request) (Taken, error) {
	row, err := t.Get(id)
	// INVARIANT(claim-compares-due): Of the claims that saw a row's due time, one at most is granted.
	if row == nil || row.Due != due || row.State(t.now) != Ready {
		return Taken{}, err
	}
	for row.Behind {
		head, err := t.head(row.Key)
		if head == nil || !head.Expired(t.now) || t.Exhausted() {
			return Taken{}, err
		}
		if err := t.bury(head); err != nil {
			return Taken{}, err
		}
		if row, err = t.indexed(id); err != nil {
			return Taken{}, err
		}
	}
	suspect := t.IsSuspect(row, q.Policy)
	if suspect && !q.Alone {
		return Taken{SuspectLeft: true}, nil
	}
	return Taken{Rows: []*Row{row}, Alone: suspect}, t.claim(row, row.indexEntries(), q.Claim, q.Policy)
}

// NextDue returns the earliest time at which a receive that takes no suspect has something to do
// among the table's own items, or Never.
func (t *Table) NextDue() (int64, error) {
	return t.earliest(0, t.now, dueOpen, dueLeased, indexFrees)
}

// NextLapse returns when the first of the running leases ends, or Never.
func (t *Table) NextLapse() (int64, error) { return t.earliest(t.now+1, 0, dueLeased, dueLast) }

// earliest returns the first time in some indexes or of a batch, from a time on. One up to enough ends the search.
func (t *Table) earliest(from, enough int64, indexes ...space) (int64, error) {
	next := int64(Never)
	for _, b := range t.totals.Batches {
		if b.Due >= from {
			next = min(next, b.Due)
		}
	}
	for _, index := range t.withPriorities(indexes...) {
		if t.totals.Rows == 0 || next <= enough {
			break
		}
		first, err := t.firstIn(span{index: index, from: Position{Time: from}, before: next})
		if err != nil {
			return 0, err
		}
		next = min(next, first.Time)
	}
	return next, nil
}
