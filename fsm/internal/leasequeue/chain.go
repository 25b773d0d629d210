package leasequeue

// A chain is the rows of one key, in the order in which they first fell due. Only its head can be
// claimed or settled. A run is a head under a claim, and the rows behind it under the same claim.

func (t *Table) head(key string) (*Row, error) { return t.firstFrom(key, Position{}) }

// after returns the next row of a chain, or nil.
func (t *Table) after(row *Row) (*Row, error) {
	if !row.chained() {
		return nil, nil
	}
	return t.firstFrom(row.Key, row.place().next())
}

// Add enters a new row, of which Id, Ref, Size, Key, HiddenKey, Priority, Due and Expires are set.
func (t *Table) Add(row *Row) error {
	if row.Key == "" {
		return t.save(row, indexEntries{})
	}
	row.First = row.Due
	head, err := t.head(row.Key)
	if err != nil {
		return err
	}
	if head != nil && head.Attempts > 0 {
		if err := t.stayBehind(row); err != nil {
			return err
		}
	}
	// INVARIANT(timers-hold-up-nothing): A key's rows are ordered by first due time, not by arrival.
	if row.Behind = head != nil && head.before(row); head != nil && !row.Behind {
		was := head.indexEntries()
		head.Behind = true
		if err := t.save(head, was); err != nil {
			return err
		}
	}
	return t.save(row, indexEntries{})
}

// stayBehind moves a row that is dated back past the rows of its key that have gone out. Those
// are at the front of the chain.
func (t *Table) stayBehind(row *Row) error {
	known, err := t.Get(t.lastOut[row.Key])
	if err != nil {
		return err
	}
	if known != nil && known.chained() && known.Attempts > 0 && row.before(known) {
		row.follow(known)
	}
	// INVARIANT(no-overtaking): A row never gets ahead of one of its key that has gone out.
	for out, err := t.after(row); out != nil || err != nil; out, err = t.after(out) {
		if err != nil || out.Attempts == 0 {
			return err
		}
		t.Work++
		row.follow(out)
		t.lastOut[row.Key] = out.Id
	}
	return nil
}

func (r *Row) follow(other *Row) { r.First = other.First + int64(one(r.Id < other.Id)) }

func (r *Row) before(other *Row) bool { return r.place().compare(other.place()) < 0 }

// handOver makes the next row the head, if the one that is leaving was.
func (t *Table) handOver(leaving *Row) error {
	if leaving.Behind {
		return nil
	}
	next, err := t.after(leaving)
	if next == nil {
		return err
	}
	was := next.indexEntries()
	next.Behind = false
	return t.save(next, was)
}

// eachFollower changes and saves the rows of the run behind a head.
func (t *Table) eachFollower(head *Row, change func(*Row)) error {
	claim := head.Claim
	for row := head; claim != 0; {
		var err error
		if row, err = t.after(row); row == nil || row.Claim != claim {
			return err
		}
		was := row.indexEntries()
		change(row)
		if err := t.save(row, was); err != nil {
			return err
		}
	}
	return nil
}

// voidRun hands back the rows of the run behind a head.
func (t *Table) voidRun(head *Row) error {
	if head.Behind {
		return nil
	}
	// INVARIANT(voided-run-is-uncounted): Rows that only waited in a run lose its claim, and no attempt.
	return t.eachFollower(head, func(row *Row) {
		row.Claim, row.Last, row.Due = 0, false, row.First
		row.Attempts--
	})
}

// bury takes an expired row out of the way of others. It stays in the table, as dead as before.
func (t *Table) bury(row *Row) error {
	if err := t.voidRun(row); err != nil {
		return err
	}
	// INVARIANT(expired-holds-nothing): The rows behind an expired one go on without it.
	if err := t.handOver(row); err != nil {
		return err
	}
	was := row.indexEntries()
	row.Buried, row.Behind = true, false
	return t.save(row, was)
}

// freeKeys buries the heads that have expired, as far as the budget goes.
func (t *Table) freeKeys() error {
	for t.totals.ExpiringHeads > 0 && !t.Exhausted() {
		head, err := t.firstRow(dueBy(indexFrees, t.now))
		if head == nil {
			return err
		}
		if err := t.bury(head); err != nil {
			return err
		}
	}
	return nil
}
