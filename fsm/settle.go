package fsm

import (
	"errors"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// token names a claim of a row. Its text is sealed for one partition.
type token struct {
	source     uint64 // the number of the queue, or of the group's set or topic
	epoch      uint64 // of the group; 0 for a queue
	row, claim uint64
}

// newToken starts the content of a token. Its first byte keeps the text from starting with a dash,
// which a command line would take for a flag.
func newToken() key { return newKey(0) }

func tokenSubject(p *partition) key { return key{'t'}.number(p.Id) }

func (v *view) issue(r *resource, epoch uint64, row *leasequeue.Row) string {
	return v.seal(tokenSubject(r.partition), newToken().number(r.Id).number(epoch).number(row.Id).number(row.Claim))
}

// parseToken reads a token whose seal has been checked, or that comes from a receipt.
func parseToken(text string) token {
	content, _ := sealEncoding.AppendDecode(make([]byte, 0, 64), []byte(text))
	return tokenIn(content)
}

func tokenIn(content []byte) (t token) {
	_, content = cutNumber(content)
	t.source, content = cutNumber(content)
	t.epoch, content = cutNumber(content)
	t.row, content = cutNumber(content)
	t.claim, _ = cutNumber(content)
	return t
}

// tokenTarget is what a request's last token led to. The next is likely to lead there too.
type tokenTarget struct {
	subject key
	source  *resource
	epoch   uint64
	rows    table // of that source and epoch, once opened
}

// openByToken opens the queue, or the group's source, that a token is for, with mayConsume.
func (tx *txn) openByToken(text string) (*resource, error) {
	last := &tx.lastToken
	if last.subject == nil {
		last.subject = tokenSubject(tx.partition())
	}
	// INVARIANT(token-is-checked): A token works only as issued, in its own partition and incarnation.
	content, ok := tx.unseal(make([]byte, 0, 64), last.subject, text)
	if !ok {
		return nil, commands.TokenInvalidated.Errorf("this is not a token of this partition, or the cluster was restored since; send the delivery's token, not its ID, in the scope of its receive")
	}
	r := tx.sourceOf(tokenIn(content))
	return r, tx.require(r, mayConsume)
}

func (v *view) sourceOf(t token) *resource {
	if last := v.lastToken.source; last != nil && last.Id == t.source {
		return last
	}
	r := v.resourceIn(v.partition(), v.definitionNumbered(t.source))
	v.lastToken = tokenTarget{subject: v.lastToken.subject, source: r}
	return r
}

// rowsOf returns the rows that a token is for, with a fresh budget, unless its group has moved on.
func (v *view) rowsOf(t token) (table, error) {
	r, last := v.sourceOf(t), &v.lastToken
	switch {
	case last.rows.Table != nil && last.epoch == t.epoch:
		last.rows.Work = 0
	case t.epoch == 0:
		last.rows = v.queueRows(r)
	// INVARIANT(seek-voids-tokens): A token from before its group's seek or deletion settles nothing.
	case v.get(epochKey(t.epoch)) == nil:
		return table{}, commands.TokenInvalidated.Errorf("the token's group was moved by a seek, or deleted; drop the delivery and receive again")
	default:
		last.rows = v.groupRows(t.epoch)
	}
	last.epoch = t.epoch
	return last.rows, nil
}

// held returns the row of a token in a receipt, if its claim still holds, or nil.
func (v *view) held(t token, stamp *commands.Stamp) *leasequeue.Row {
	table, err := v.rowsOf(t)
	if err != nil || stamp.Incarnation != v.incarnation() {
		return nil
	}
	// INVARIANT(lost-claims-get-no-body): A replayed receive shows no body that is now another's, or finished.
	row, err := table.Claimed(t.row, t.claim)
	if !errors.Is(err, leasequeue.ErrStale) {
		v.fail(err)
	}
	return row
}

// settled is the result of every ack, nack and extend.
var settled = new(commands.Result)

// settle runs a step on the row of a token that openByToken has accepted.
func (tx *txn) settle(text string, step func(table, token) error) (*commands.Result, error) {
	t := parseToken(text)
	table, err := tx.rowsOf(t)
	if err != nil {
		return nil, err
	}
	switch err := step(table, t); {
	case errors.Is(err, leasequeue.ErrStale):
		return nil, commands.StaleLease.Errorf("the delivery was claimed again, nacked or finished, or has expired; drop it and receive again")
	case errors.Is(err, leasequeue.ErrBehind):
		return nil, commands.StaleLease.Errorf("an earlier delivery of the same key is not finished; settle a run in its order")
	case err != nil:
		return nil, err
	}
	return settled, tx.charge(table)
}

// charge counts a mutation's work on rows against its commit's budget.
func (tx *txn) charge(t table) error {
	if tx.work += t.Work; tx.work > commands.MaxWork {
		return overBudget("settle fewer runs in one commit")
	}
	return nil
}

func ack(tx *txn, r *resource, m *commands.Ack) (*commands.Result, error) {
	return tx.settle(m.Token, func(table table, t token) error {
		if err := table.Ack(t.row, t.claim); err != nil {
			return err
		}
		if t.epoch == 0 {
			tx.finishMessage(r, t.row)
		} else if table.Work > 1 { // Another row has become first of its key.
			tx.signal(table.topic)
		}
		return nil
	})
}

func nack(tx *txn, r *resource, m *commands.Nack) (*commands.Result, error) {
	failure := leasequeue.Failure{Error: m.Error, Final: m.Final, Release: m.Release}
	if m.Delay != nil {
		failure.Delay = new(int64(m.Delay.AsDuration()))
	}
	return tx.settle(m.Token, func(table table, t token) error {
		retry := r.Settings.GetRetry()
		if t.epoch != 0 {
			retry = tx.retryOfEpoch(t.epoch)
		}
		tx.signal(table.topic)
		return table.Nack(t.row, t.claim, failure, policyOf(retry, nil))
	})
}

func extend(tx *txn, m *commands.Extend) (*commands.Result, error) {
	return tx.settle(m.Token, func(table table, t token) error {
		return table.Extend(t.row, t.claim, int64(m.Lease.AsDuration()))
	})
}
