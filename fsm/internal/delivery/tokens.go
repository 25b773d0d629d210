package delivery

import (
	"errors"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// Token names a claim of a row. Its text is sealed for one partition.
type Token struct {
	source     uint64 // the number of the queue, or of the group's set or topic
	Epoch      uint64 // of the group; 0 for a queue
	Row, Claim uint64
}

func tokenSubject(p *kernel.Partition) kernel.Key { return kernel.Key{'t'}.Number(p.Id) }

func IssueToken(v *kernel.View, r *kernel.Resource, epoch uint64, row *leasequeue.Row) string {
	return v.Seal(tokenSubject(r.Partition), kernel.NewToken().Number(r.Id).Number(epoch).Number(row.Id).Number(row.Claim))
}

// ParseToken reads a token whose seal has been checked, or that comes from a receipt.
func ParseToken(text string) Token {
	content, _ := kernel.SealEncoding.AppendDecode(make([]byte, 0, 64), []byte(text))
	return tokenIn(content)
}

func tokenIn(content []byte) (t Token) {
	_, content = kernel.CutNumber(content)
	t.source, content = kernel.CutNumber(content)
	t.Epoch, content = kernel.CutNumber(content)
	t.Row, content = kernel.CutNumber(content)
	t.Claim, _ = kernel.CutNumber(content)
	return t
}

// tokenTarget is what a request's last token led to. The next is likely to lead there too.
type tokenTarget struct {
	subject kernel.Key
	source  *kernel.Resource
	epoch   uint64
	rows    Table // of that source and epoch, once opened
}

var lastTokens = kernel.PerRequest[tokenTarget]()

// OpenByToken opens the queue, or the group's source, that a token is for, with mayConsume.
func OpenByToken(tx *kernel.Txn, text string) (*kernel.Resource, error) {
	last := lastTokens.Shared(&tx.View)
	if last.subject == nil {
		last.subject = tokenSubject(tx.Partition())
	}
	// INVARIANT(token-is-checked): A token works only as issued, in its own partition and incarnation.
	content, ok := tx.Unseal(make([]byte, 0, 64), last.subject, text)
	if !ok {
		return nil, commands.TokenInvalidated.Errorf("this is not a token of this partition, or the cluster was restored since; send the delivery's token, not its ID, in the scope of its receive")
	}
	r := SourceOf(&tx.View, tokenIn(content))
	return r, tx.Require(r, kernel.MayConsume)
}

// SourceOf returns the queue, set or topic that a token is for.
func SourceOf(v *kernel.View, t Token) *kernel.Resource {
	last := lastTokens.Shared(v)
	if last.source == nil || last.source.Id != t.source {
		*last = tokenTarget{subject: last.subject, source: v.ResourceIn(v.Partition(), v.DefinitionNumbered(t.source))}
	}
	return last.source
}

// RowsOf returns the rows that a token is for, with a fresh budget, unless its group has moved on.
func RowsOf(v *kernel.View, t Token) (Table, error) {
	r, last := SourceOf(v, t), lastTokens.Shared(v)
	switch {
	case last.rows.Table != nil && last.epoch == t.Epoch:
		last.rows.Work = 0
	case t.Epoch == 0:
		last.rows = QueueRows(v, r)
	// INVARIANT(seek-voids-tokens): A token from before its group's seek or deletion settles nothing.
	case v.Get(EpochKey(t.Epoch)) == nil:
		return Table{}, commands.TokenInvalidated.Errorf("the token's group was moved by a seek, or deleted; drop the delivery and receive again")
	default:
		last.rows = GroupRows(v, t.Epoch)
	}
	last.epoch = t.Epoch
	return last.rows, nil
}

// HeldRow returns the row of a token in a receipt, if its claim still holds, or nil.
func HeldRow(v *kernel.View, t Token, stamp *commands.Stamp) *leasequeue.Row {
	table, err := RowsOf(v, t)
	if err != nil || stamp.Incarnation != v.Incarnation() {
		return nil
	}
	// INVARIANT(lost-claims-get-no-body): A replayed receive shows no body that is now another's, or finished.
	row, err := table.Claimed(t.Row, t.Claim)
	if !errors.Is(err, leasequeue.ErrStale) {
		v.Fail(err)
	}
	return row
}
