package rows

import "encoding/binary"

// A chain is the rows of one key, in the order in which they first fell due. Only its head can be
// claimed or settled. A run is a head under a claim, and the rows behind it under the same claim.

// ChainTable comes before a table's prefix in the keys of its chains. They lie apart from its other
// keys because they are never scanned, which spares the store from ordering them.
const ChainTable = 'K'

// chain is what is stored under a key that has rows. Most keys have one, and so nothing in an index.
type chain struct {
	head   uint64 // Its ID.
	behind uint64 // How many rows follow it.
}

func (t *Table) chainKey(key string) []byte {
	t.key = append(append(append(t.key[:0], ChainTable), t.prefix...), key...)
	return t.key
}

func (t *Table) chain(key string) (chain, error) {
	switch value, err := t.reader.Get(t.chainKey(key)); {
	case value == nil:
		return chain{}, err
	case len(value) != 16:
		return chain{}, damaged("a chain of length", uint64(len(value)))
	default:
		return chain{binary.LittleEndian.Uint64(value), binary.LittleEndian.Uint64(value[8:])}, nil
	}
}

// rechain notes in a row's chain that it came, left, or changed between head and behind.
func (t *Table) rechain(row *Row, was, is filing) error {
	joined := one(is.first != 0) - one(was.first != 0)
	if was.head == is.head && joined == 0 {
		return nil
	}
	c, err := t.chain(row.Key)
	if c.behind += joined; is.head {
		c.head = row.Id
	} else if c.head == row.Id {
		c.head = 0
	}
	if c == (chain{}) {
		t.writer.Delete(t.chainKey(row.Key))
	} else {
		t.writer.Put(t.chainKey(row.Key), binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(t.value[:0], c.head), c.behind))
	}
	return err
}

func behind(key string, from Position) span { return span{indexBehind, key, from, Never} }

// head returns the first row of a key, or nil.
func (t *Table) head(key string) (*Row, error) {
	c, err := t.chain(key)
	if c.head == 0 {
		return nil, err
	}
	return t.indexed(c.head)
}

// after returns the first row of a key that is behind the head and after this row, or nil.
func (t *Table) after(row *Row) (*Row, error) {
	if !row.chained() {
		return nil, nil
	}
	if c, err := t.chain(row.Key); c.behind == 0 {
		return nil, err
	}
	return t.firstRow(behind(row.Key, row.place().next()))
}

// Add enters a new row, of which Id, Ref, Size, Key, Due and Expires are set.
func (t *Table) Add(row *Row) error {
	if row.Key == "" {
		return t.save(row, filing{})
	}
	row.First = row.Due
	head, err := t.head(row.Key)
	if err != nil {
		return err
	}
	if head != nil && head.Attempts > 0 {
		if err := t.stayBehind(row, head); err != nil {
			return err
		}
	}
	// INVARIANT(timers-hold-up-nothing): A key's rows are ordered by first due time, not by arrival.
	if row.Behind = head != nil && head.before(row); head != nil && !row.Behind {
		was := head.filing()
		head.Behind = true
		if err := t.save(head, was); err != nil {
			return err
		}
	}
	return t.save(row, filing{})
}

// stayBehind moves a row that is dated back past the rows of its key that have gone out. Those
// are at the front of the chain.
func (t *Table) stayBehind(row, head *Row) error {
	// INVARIANT(no-overtaking): A row never gets ahead of one of its key that has gone out.
	if row.before(head) {
		row.follow(head)
	}
	for out, err := t.after(row); out != nil || err != nil; out, err = t.after(out) {
		if err != nil || out.Attempts == 0 {
			return err
		}
		t.Work++
		row.follow(out)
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
	was := next.filing()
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
		was := row.filing()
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
	was := row.filing()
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
