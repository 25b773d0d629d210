package leasequeue

const listBatch = 128

// List visits the rows in a state, from a position on: by due time, or for one key in its order;
// dead ones by their time of death. An empty key is any. If visit refuses a row or the budget ends,
// List returns the position to go on from. The visit function may change the row that it is given.
func (t *Table) List(state State, key string, from Position, visit func(*Row) (bool, error)) (*Position, error) {
	rows, err := t.candidates(state, key, from)
	if err != nil {
		return nil, err
	}
	for at := rows.peek(); at.Time != Never; at = rows.peek() {
		if t.Exhausted() {
			return &at, nil
		}
		row, err := rows.pop()
		if err != nil {
			return nil, err
		}
		before := t.Work
		listed, err := t.isIn(row, state)
		if err != nil {
			return nil, err
		}
		if listed && (key == "" || row.Key == key) {
			if accepted, err := visit(row); err != nil || !accepted {
				return &at, err
			}
		}
		t.Work = max(t.Work, before+1)
	}
	return nil, nil
}

func (t *Table) isIn(row *Row, state State) (bool, error) {
	if state != Blocked {
		return row.State(t.now) == state, nil
	}
	blocker, err := t.Blocker(row)
	return blocker != nil, err
}

// candidates yields the rows that List must look at. It takes no key if the table has batches.
func (t *Table) candidates(state State, key string, from Position) (*merge, error) {
	if state != Dead && key != "" {
		return t.chainFrom(key, from)
	}
	rows, err := t.merge(listBatch, t.spansOf(state, from)...)
	if err != nil {
		return nil, err
	}
	for _, b := range t.totals.Batches {
		if state == Leased && b.Due > t.now || state == Ready && b.Due <= t.now {
			p, err := t.packOf(b)
			if err != nil {
				return nil, err
			}
			for i := range b.eachOpen {
				if at := (Position{b.Due, p.id(i)}); at.compare(from) >= 0 {
					rows.push(queued{Position: at, packed: p.row(b, i)})
				}
			}
		}
	}
	return rows, nil
}

func (t *Table) spansOf(state State, from Position) (spans []span) {
	before, indexes := t.now+1, []space{dueOpen, dueLeased, dueSuspect, dueFollowing, dueBlocked}
	switch state {
	case Dead:
		indexes = []space{indexDies}
	case Blocked:
		indexes = []space{dueFollowing, dueBlocked}
	case Scheduled:
		before, indexes = Never, []space{dueOpen, dueBlocked}
	case Leased:
		before, indexes = Never, []space{dueLeased, dueLast, dueFollowing}
	}
	if before == Never && from.Time <= t.now {
		from = Position{Time: t.now + 1}
	}
	for _, index := range t.withPriorities(indexes...) {
		spans = append(spans, span{index: index, from: from, before: before})
	}
	return spans
}

// OldestReady returns since when the oldest ready row has been due, or Never. Behind more expired
// rows than the budget can pass, it returns an earlier time.
func (t *Table) OldestReady() (int64, error) {
	at, err := t.List(Ready, "", Position{}, func(*Row) (bool, error) { return false, nil })
	if at == nil {
		return Never, err
	}
	return at.Time, err
}
