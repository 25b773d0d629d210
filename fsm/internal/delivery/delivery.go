// Package delivery is what queues and groups share: their rows, retry settings, tokens and dead items.
package delivery

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/internal/watch"
)

const (
	// rowBudget leaves room for the last step of an operation, which may hand back a whole run.
	rowBudget = commands.MaxWork - commands.MaxPageItems - 1
)

// Table is the rows of a queue or a group.
type Table struct {
	*leasequeue.Table
	prefix kernel.Key
	// Topic is signalled when a row may have become due sooner.
	Topic watch.Topic
}

// KeyHeadTable is by the start of a key of a table of rows, then an ordering key.
var KeyHeadTable = kernel.Tables.Claim(leasequeue.KeyHeadTable)

var (
	openTables = kernel.PerView[kernel.Memo[string, Table]]()
	rowArena   = kernel.PerRequest[leasequeue.Row]()
)

// NewRow lends an empty row.
func NewRow(v *kernel.View) *leasequeue.Row { return rowArena.New(v) }

// OpenTable opens rows, with a fresh budget. They can be changed if the view belongs to a txn.
func OpenTable(v *kernel.View, prefix kernel.Key, topic watch.Topic) Table {
	t := openTables.Shared(v).Get(string(prefix), func(t *Table) {
		opened, err := leasequeue.Open(v.Store, prefix, v.Now, rowBudget)
		v.Fail(err)
		*t = Table{opened, prefix, topic}
	})
	v.FlushOnKeep(t.Table)
	t.Work = 0
	return *t
}

// PolicyOf applies a request's lease, if any, to the settings of a queue or a group.
func PolicyOf(retry *commands.Retry, lease *durationpb.Duration) leasequeue.Policy {
	retry = RetryOrDefault(retry)
	return leasequeue.Policy{
		Lease: int64(cmp.Or(lease, retry.Lease).AsDuration()), MaxAttempts: *retry.MaxAttempts,
		Backoff: int64(retry.Backoff.AsDuration()), MaxBackoff: int64(retry.MaxBackoff.AsDuration()),
	}
}

func Duration(nanoseconds int64) *durationpb.Duration {
	return durationpb.New(time.Duration(nanoseconds))
}

// ClaimNumber names the claims of the current command.
func ClaimNumber(tx *kernel.Txn) uint64 {
	// INVARIANT(token-issued-once): A claim is named by its command's position, which no other has.
	return tx.Position + 1
}

// Claim claims rows for a reply. If there are none, the command leaves no receipt.
func Claim(tx *kernel.Txn, t Table, m *commands.Claiming, policy leasequeue.Policy, source leasequeue.Source) []*leasequeue.Row {
	// INVARIANT(deliveries-fit-a-reply): Nothing is claimed that the reply has no room for.
	taken, err := t.Receive(leasequeue.Request{Policy: policy, Claim: ClaimNumber(tx), Max: max(int(m.Max), 1), MaxBytes: kernel.MaxItemBytes, Source: source})
	tx.Fail(err)
	tx.NoReceipt = len(taken) == 0
	return taken
}

// PeekRows reports whether a receive has something to do, and otherwise what to wait for.
func PeekRows(v *kernel.View, t Table) (bool, kernel.Wait) {
	next, err := t.NextDue()
	v.Fail(err)
	wait := kernel.Wait{Topics: []watch.Topic{t.Topic}}
	if next != leasequeue.Never {
		wait.Due = time.Unix(0, next)
	}
	return next <= t.Now(), wait
}

// EndLeases makes the leased rows under each prefix due again, after a restore.
func EndLeases(tx *kernel.Txn, prefixes []kernel.Key) {
	for _, prefix := range prefixes {
		// INVARIANT(restore-ends-leases): No worker of an earlier incarnation holds a row in the next.
		tx.Fail(OpenTable(&tx.View, prefix, 0).Recall())
	}
}

// Charge counts a mutation's work on rows against its commit's budget.
func Charge(tx *kernel.Txn, t Table) error {
	if tx.Work += t.Work; tx.Work > commands.MaxWork {
		return kernel.OverBudget("settle fewer runs in one commit")
	}
	return nil
}

var (
	QueueRowsTable = kernel.Tables.Claim('W') // partition number, resource number, then what package leasequeue adds
	groupRowsTable = kernel.Tables.Claim('V') // epoch, then what package leasequeue adds
	epochTable     = kernel.Tables.Claim('E') // epoch; holds the name of the group that is in it
)

// QueueRows opens the rows of a queue.
func QueueRows(v *kernel.View, queue *kernel.Resource) Table {
	return OpenTable(v, queue.Key(QueueRowsTable), queue.Topic())
}

func EpochKey(epoch uint64) kernel.Key     { return kernel.NewKey(epochTable).Number(epoch) }
func GroupRowsKey(epoch uint64) kernel.Key { return kernel.NewKey(groupRowsTable).Number(epoch) }

// GroupRows opens the rows of a group.
func GroupRows(v *kernel.View, epoch uint64) Table {
	return OpenTable(v, GroupRowsKey(epoch), kernel.TopicOf(0, epoch))
}
