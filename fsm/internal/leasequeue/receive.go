package leasequeue

// Policy says how long claims last, and what follows a failure. Durations are nanoseconds.
type Policy struct {
	Lease               int64
	MaxAttempts         uint32 // Zero is no limit.
	Backoff, MaxBackoff int64
}

// Source supplies rows that are not in the table yet. They are due, in order of Due and Id, never
// expire, and come after every row of their key that the table has.
type Source interface {
	// Peek returns the next row, or nil.
	Peek() (*Row, error)
	// Advance says that the table has taken that row.
	Advance()
}

// Request describes a receive.
type Request struct {
	Policy
	// Claim marks the rows taken. It is not zero, and no other claim in the table has had it.
	Claim uint64
	// Max and MaxBytes bound the rows and their sizes. The first row is taken whatever its size.
	Max, MaxBytes int
	// Source may be nil.
	Source Source
}

type receive struct {
	*Table
	Request
	due   *merge
	taken []*Row
	// open tells of some keys whether this receive holds all their rows, in a run that may grow.
	open map[string]bool
}

// Receive claims the rows that are due, oldest first. If the budget runs out it may take fewer
// than it could, even none, but it has then cleared the way for the next receive.
func (t *Table) Receive(q Request) ([]*Row, error) {
	r := &receive{Table: t, Request: q, open: map[string]bool{}}
	if err := r.run(); err != nil {
		return nil, err
	}
	return r.taken, nil
}

func (r *receive) run() (err error) {
	if err := r.freeKeys(); err != nil {
		return err
	}
	var dueIndexes []span
	if r.Len() > 0 {
		// INVARIANT(receive-skips-the-waiting): A receive reads only the indexes whose due rows it can take.
		dueIndexes = []span{dueBy(dueOpen, r.now), dueBy(dueLeased, r.now)}
	}
	if r.due, err = r.merge(r.Max+1, dueIndexes...); err != nil {
		return err
	}
	for more := true; more && err == nil && len(r.taken) < r.Max && !r.Exhausted(); {
		more, err = r.step()
	}
	return err
}

// step deals with the oldest row, and reports whether to go on.
func (r *receive) step() (bool, error) {
	if r.Source != nil {
		fresh, err := r.Source.Peek()
		if err != nil {
			return false, err
		}
		if fresh != nil && (Position{fresh.Due, fresh.Id}).compare(r.due.peek()) < 0 {
			return r.admit(fresh)
		}
	}
	row, err := r.due.pop()
	switch {
	case row == nil:
		return false, err
	case row.Expired(r.now):
		return true, r.bury(row)
	case !r.fits(row):
		return false, nil
	}
	// INVARIANT(failed-rows-go-alone): A row that has failed before has no run behind it.
	alone := row.hasFailed()
	if err := r.take(row, row.indexEntries()); err != nil || alone || len(r.taken) == r.Max {
		return true, err
	}
	return true, r.lengthen(row)
}

// admit enters a row from the source: claimed if its key is free or held by this receive.
func (r *receive) admit(row *Row) (bool, error) {
	open := true
	if row.Key != "" {
		row.First = row.Due
		if open, row.Behind = r.open[row.Key]; !row.Behind {
			f, err := r.keyHead(row.Key)
			if err != nil {
				return false, err
			}
			open = f.empty()
			r.open[row.Key], row.Behind = open, !open
		}
	}
	if !open {
		r.Source.Advance()
		return true, r.save(row, indexEntries{})
	}
	if !r.fits(row) {
		return false, nil
	}
	r.Source.Advance()
	return true, r.take(row, indexEntries{})
}

func (r *receive) fits(row *Row) bool { return len(r.taken) == 0 || int(row.Size) <= r.MaxBytes }

func (r *receive) take(row *Row, was indexEntries) error {
	r.taken, r.MaxBytes = append(r.taken, row), r.MaxBytes-int(row.Size)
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
			if next.Due <= r.now && !next.hasFailed() {
				r.due.push(queued{Position: Position{next.Due, next.Id}})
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
	// INVARIANT(claims-do-not-overlap): A claim moves the row's due time past its whole lease.
	row.Claim, row.Due = claim, t.now+p.Lease
	row.Attempts++
	row.Last = p.spent(row)
	return t.save(row, was)
}

func (p Policy) spent(row *Row) bool { return p.MaxAttempts != 0 && row.Attempts >= p.MaxAttempts }

// Claim claims one row if it is still due at exactly that time, is due by now, and is next for its
// key. Otherwise it returns nil, and the row is as it was.
func (t *Table) Claim(id uint64, due int64, claim uint64, p Policy) (*Row, error) {
	row, err := t.Get(id)
	// INVARIANT(claim-compares-due): Of the claims that saw a row's due time, one at most is granted.
	if row == nil || row.Due != due || row.State(t.now) != Ready {
		return nil, err
	}
	for row.Behind {
		head, err := t.head(row.Key)
		if head == nil || !head.Expired(t.now) || t.Exhausted() {
			return nil, err
		}
		if err := t.bury(head); err != nil {
			return nil, err
		}
		if row, err = t.indexed(id); err != nil {
			return nil, err
		}
	}
	return row, t.claim(row, row.indexEntries(), claim, p)
}

// NextDue returns the earliest time at which a receive has something to do, or Never.
func (t *Table) NextDue() (int64, error) {
	next := int64(Never)
	for _, index := range []space{dueOpen, dueLeased, indexFrees} {
		if t.Len() == 0 || next <= t.now {
			break
		}
		first, err := t.firstIn(span{index: index, before: next})
		if err != nil {
			return 0, err
		}
		next = min(next, first.Time)
	}
	return next, nil
}
