package leasequeue

import "math"

// Never is later than every time.
const Never = math.MaxInt64

// State is what a row is at some time. It changes with time alone, without a write.
type State uint8

// The states.
const (
	Ready     State = iota // Due and not leased, though its key may hold it back.
	Scheduled              // Due later.
	Leased
	Dead
	// Blocked is the part of Ready that waits behind a row that is dead or backing off. Only List takes it.
	Blocked
)

// State returns the row's state at a time.
func (r *Row) State(now int64) State {
	switch {
	// INVARIANT(dead-without-a-reaper): A lapsed last lease or a passed expiry is dead, with no write.
	case r.dies() <= now:
		return Dead
	case r.Due <= now:
		return Ready
	case r.Claim != 0:
		return Leased
	}
	return Scheduled
}

// Expired reports whether the row has passed its expiry.
func (r *Row) Expired(now int64) bool { return r.expiry() <= now }

// expiry lets a running lease end first, because its holder is still at work on the key.
func (r *Row) expiry() int64 {
	switch {
	case r.Expires == 0:
		return Never
	case r.Claim != 0:
		return max(r.Expires, r.Due)
	}
	return r.Expires
}

// dies returns the time from which the row is dead, if nothing is done.
func (r *Row) dies() int64 {
	if r.Last && !r.Behind {
		return min(r.Due, r.expiry())
	}
	return r.expiry()
}

// Cause is what a row died of.
type Cause uint8

// The causes.
const (
	Failed Cause = iota // A nack was final, or ended the last attempt.
	Lapsed              // The lease of the last attempt ran out.
	Expired
)

// Death returns when and why a dead row died.
func (r *Row) Death() (int64, Cause) {
	switch at := r.dies(); {
	case !r.Last || r.Behind || at < r.Due:
		return at, Expired
	case r.Claim != 0:
		return at, Lapsed
	default:
		return at, Failed
	}
}

// joinsRuns reports whether the row can be claimed together with others of its key.
func (r *Row) joinsRuns() bool { return r.Attempts == 0 && !r.Redriven && !r.HiddenKey }

func (r *Row) place() Position { return Position{r.First, r.Id} }

func (r *Row) chained() bool { return r.Key != "" && !r.Buried }

// indexEntries is what the indexes and the tally hold about a row. Comparing it before and after a
// change gives the keys to write. The zero value is that of a row that is not in the table.
type indexEntries struct {
	stored, chained bool
	// The row's time in each index; zero where it has no entry.
	due, dies, frees int64
	dueIndex         space
	deadlines        deadlines
}

func (r *Row) indexEntries() indexEntries {
	f := indexEntries{stored: true, dueIndex: r.dueIndex()}
	if f.dueIndex != 0 {
		f.due = r.Due
		f.deadlines.leased, f.deadlines.waits = r.Claim != 0, min(r.Due, r.dies())
	}
	if dies := r.dies(); dies != Never {
		f.dies, f.deadlines.dies = dies, dies
	}
	if f.chained = r.chained(); f.chained && r.Expires != 0 && !r.Behind {
		f.frees = r.expiry()
	}
	return f
}

// dueIndex keeps what a receive cannot take out of its way.
func (r *Row) dueIndex() space {
	claimed := r.Claim != 0
	switch {
	case r.Buried, r.Last && !claimed:
		return 0
	case r.Behind && claimed:
		return dueFollowing
	case r.Behind:
		return dueBlocked
	case r.Last:
		return dueLast
	case r.Suspect:
		return dueSuspect
	case claimed:
		return dueLeased.at(r.Priority)
	}
	return dueOpen.at(r.Priority)
}
