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
		if row.State(t.now) == state && (key == "" || row.Key == key) {
			if accepted, err := visit(row); err != nil || !accepted {
				return &at, err
			}
		}
		t.Work = max(t.Work, before+1)
	}
	return nil, nil
}

// candidates yields the rows that List must look at.
func (t *Table) candidates(state State, key string, from Position) (*merge, error) {
	if state == Dead || key == "" {
		return t.merge(listBatch, t.spansOf(state, from)...)
	}
	return t.chainFrom(key, from)
}

func (t *Table) spansOf(state State, from Position) []span {
	before, indexes := t.now+1, []space{dueOpen, dueLeased, dueFollowing, dueBlocked}
	switch state {
	case Dead:
		indexes = []space{indexDies}
	case Scheduled:
		before, indexes = Never, []space{dueOpen, dueBlocked}
	case Leased:
		before, indexes = Never, []space{dueLeased, dueLast, dueFollowing}
	}
	if before == Never && from.Time <= t.now {
		from = Position{Time: t.now + 1}
	}
	spans := make([]span, len(indexes))
	for i, index := range indexes {
		spans[i] = span{index: index, from: from, before: before}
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
