package leasequeue

// Head returns the first row of a key, or nil.
func (t *Table) Head(key string) (*Row, error) {
	if key == "" || t.totals.Rows == 0 {
		return nil, nil
	}
	return t.head(key)
}

// FirstOf returns the ID of a key's first item, be it a row or in a batch, or zero.
func (t *Table) FirstOf(key string) (uint64, error) {
	for _, b := range t.totals.Batches {
		p, err := t.packOf(b)
		if err != nil {
			return 0, err
		}
		for i := range b.eachOpen {
			if key != "" && string(p.key(i)) == key {
				return p.id(i), nil
			}
		}
	}
	head, err := t.Head(key)
	return head.GetId(), err
}

// Blocks reports whether a head is dead or backing off, so that the rest of its key waits for no worker.
func (r *Row) Blocks(now int64) bool {
	state := r.State(now)
	return state == Scheduled || state == Dead && !r.Expired(now)
}

// Blocker returns the row that keeps a ready one from going out, or nil.
func (t *Table) Blocker(row *Row) (*Row, error) {
	if !row.Behind || row.State(t.now) != Ready {
		return nil, nil
	}
	return t.blockingHead(row.Key)
}

func (t *Table) blockingHead(key string) (*Row, error) {
	head, err := t.head(key)
	if head == nil || !head.Blocks(t.now) {
		return nil, err
	}
	return head, nil
}

// CountBlocked counts the blocked rows of a table with these counts. It visits either the ready rows
// or the dead and scheduled ones. If both are more than the budget, the count is an estimate.
func (t *Table) CountBlocked(c Counts) (n uint64, exact bool, err error) {
	if c[Ready] == 0 || c[Dead]+c[Scheduled] == 0 {
		return 0, true, nil
	}
	blocked, exact := int64(0), true
	visit := func(state State, count func(*Row) (int64, error)) {
		if err != nil {
			return
		}
		var rest *Position
		rest, err = t.List(state, "", Position{}, func(row *Row) (bool, error) {
			n, err := count(row)
			blocked += n
			return true, err
		})
		exact = exact && rest == nil
	}
	if visit(Blocked, func(*Row) (int64, error) { return 1, nil }); exact {
		return uint64(blocked), true, err
	}
	least := blocked
	t.Work, blocked, exact = 0, 0, true
	visit(Dead, t.blockedBy)
	visit(Scheduled, t.blockedBy)
	return uint64(min(max(blocked, least), int64(c[Ready]))), exact, err
}

// blockedBy is what a dead or scheduled row adds to the count: a head all the rest of its key, and
// each of those that is not ready itself one less.
func (t *Table) blockedBy(row *Row) (int64, error) {
	if !row.chained() {
		return 0, nil
	}
	head, err := t.blockingHead(row.Key)
	if head == nil {
		return 0, err
	} else if row.Behind {
		return -1, nil
	}
	f, err := t.keyHead(row.Key)
	return int64(f.length()) - 1, err
}

// MovingThrough reports whether an item up to an ID is with a worker or can go to one. The other
// unfinished ones are dead, back off, or wait behind such a one. If the budget ends it reports true.
func (t *Table) MovingThrough(id uint64) (moving bool, err error) {
	for _, b := range t.totals.Batches {
		p, err := t.packOf(b)
		if err != nil {
			return false, err
		}
		for first := range b.eachOpen {
			moving = moving || p.id(first) <= id
			break
		}
	}
	heads := []span{{index: dueLast, from: Position{Time: t.now + 1}, before: Never}}
	for _, index := range t.withPriorities(dueOpen) {
		heads = append(heads, dueBy(index, t.now))
	}
	for _, index := range t.withPriorities(dueLeased, dueSuspect) {
		heads = append(heads, span{index: index, before: Never})
	}
	seen := 0
	for _, s := range heads {
		if moving || err != nil || t.totals.Rows == 0 {
			break
		}
		err = t.scan(s, func(at Position) bool {
			seen++
			moving = at.ID <= id || seen > t.budget
			return !moving
		})
	}
	return moving, err
}
