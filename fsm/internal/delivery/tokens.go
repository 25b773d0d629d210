package delivery

import (
	"errors"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

// Token names the claim of a row, or of a batch. Its text is sealed for one partition.
type Token struct {
	source uint64 // the number of the queue, or of the group's set or topic
	Epoch  uint64 // of the group; 0 for a queue
	// Row is the first of a batch.
	Row, Claim uint64
	// Batch has no length for a row.
	Batch leasequeue.Range
}

// batchToken takes the place of the first byte of a token's content.
const batchToken = 1

func tokenSubject(p *kernel.Partition) kernel.Key { return kernel.Key{'t'}.Number(p.Id) }

func IssueToken(v *kernel.View, r *kernel.Resource, epoch uint64, row *leasequeue.Row) string {
	return v.Seal(tokenSubject(r.Partition), kernel.NewToken().Number(r.Id).Number(epoch).Number(row.Id).Number(row.Claim))
}

func IssueBatchToken(v *kernel.View, r *kernel.Resource, epoch uint64, b leasequeue.Range) string {
	content := kernel.NewKey(batchToken).Number(r.Id).Number(epoch).Number(b.First).Number(b.Claim)
	return v.Seal(tokenSubject(r.Partition), content.Number(b.Last-b.First).Number(uint64(b.Length)))
}

// ParseToken reads a token whose seal has been checked, or that comes from a receipt.
func ParseToken(text string) Token {
	content, _ := kernel.SealEncoding.AppendDecode(make([]byte, 0, 64), []byte(text))
	return tokenIn(content)
}

func tokenIn(content []byte) (t Token) {
	kind, content := kernel.CutNumber(content)
	t.source, content = kernel.CutNumber(content)
	t.Epoch, content = kernel.CutNumber(content)
	t.Row, content = kernel.CutNumber(content)
	t.Claim, content = kernel.CutNumber(content)
	if kind == batchToken {
		span, content := kernel.CutNumber(content)
		length, _ := kernel.CutNumber(content)
		t.Batch = leasequeue.Range{Claim: t.Claim, First: t.Row, Last: t.Row + span, Length: int(length)}
	}
	return t
}

// tokenTarget is what a request's last token led to. The next is likely to lead there too.
type tokenTarget struct {
	subject kernel.Key
	source  *kernel.Resource
	allowed bool // The caller may consume from it.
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
	return OpenClaimed(&tx.View, tx.Partition(), tokenIn(content))
}

// OpenClaimed is SourceOf for a caller who may consume there.
func OpenClaimed(v *kernel.View, p *kernel.Partition, t Token) (*kernel.Resource, error) {
	r, last := SourceOf(v, p, t), lastTokens.Shared(v)
	if r == nil {
		return nil, deletedSource()
	} else if last.allowed {
		return r, nil
	}
	err := v.Require(r, kernel.MayConsume)
	last.allowed = err == nil
	return r, err
}

func deletedSource() error {
	return commands.TokenInvalidated.Errorf("the token's queue, set or topic was deleted; drop the delivery")
}

// SourceOf returns the queue, set or topic that a token of a partition is for, or nil if that was deleted.
func SourceOf(v *kernel.View, p *kernel.Partition, t Token) *kernel.Resource {
	last := lastTokens.Shared(v)
	if last.source == nil || last.source.Id != t.source || last.source.Partition != p {
		*last = tokenTarget{subject: last.subject}
		if d := v.DefinitionNumbered(t.source); d != nil {
			last.source = v.ResourceIn(p, d)
		}
	}
	return last.source
}

// RowsOf returns the rows that a token is for, with a fresh budget, unless its group has moved on.
func RowsOf(v *kernel.View, p *kernel.Partition, t Token) (Table, error) {
	r, last := SourceOf(v, p, t), lastTokens.Shared(v)
	switch {
	case r == nil:
		return Table{}, deletedSource()
	case last.rows.Table != nil && last.epoch == t.Epoch:
		last.rows.Work = 0
	case t.Epoch == 0:
		last.rows = QueueRows(v, r)
	// INVARIANT(seek-voids-tokens): A token from before its group's seek or deletion settles nothing.
	case !isCurrent(v, t.Epoch):
		return Table{}, commands.TokenInvalidated.Errorf("the token's group was moved by a seek, or deleted; drop the delivery and receive again")
	default:
		last.rows = GroupRows(v, t.Epoch)
	}
	last.epoch = t.Epoch
	return last.rows, nil
}

func isCurrent(v *kernel.View, epoch uint64) bool {
	name, _ := GroupOfEpoch(v, epoch)
	return name != ""
}

// PartitionOf returns the partition that a delivery names, or else the request's.
func PartitionOf(v *kernel.View, named string) *kernel.Partition {
	if named != "" {
		return v.PartitionNamed(named)
	}
	return v.Partition()
}

// EachHeld visits the items for which a token in a receipt still holds.
func EachHeld(v *kernel.View, p *kernel.Partition, t Token, stamp *commands.Stamp, visit func(id, ref uint64)) {
	table, err := RowsOf(v, p, t)
	if err != nil || stamp.Incarnation != v.Incarnation() {
		return
	}
	if t.Batch.Length > 0 {
		v.Fail(table.EachHeld(t.Batch, visit))
		return
	}
	// INVARIANT(lost-claims-get-no-body): A replayed receive shows no body that is now another's, or finished.
	row, err := table.Claimed(t.Row, t.Claim)
	if row != nil {
		visit(row.Id, row.Ref)
	} else if !errors.Is(err, leasequeue.ErrStale) {
		v.Fail(err)
	}
}
