// Package delivery is what queues and groups share: their rows, settings, limits, receives, tokens and
// dead items.
package delivery

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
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
		opened.Rules = leasequeue.Rules{
			Jitter: v.Follows(rule.BackoffJitter), Suspects: v.Follows(rule.SuspectsGoAlone), FailedAttempts: v.Follows(rule.FailedAttempts),
		}
		*t = Table{opened, prefix, topic}
	})
	v.FlushOnKeep(t.Table)
	t.Work = 0
	return *t
}

func Duration(nanoseconds int64) *durationpb.Duration {
	return durationpb.New(time.Duration(nanoseconds))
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
	epochTable     = kernel.Tables.Claim('E') // epoch; holds the name of the group that is in it, or see WideEpochValue
)

// QueueRows opens the rows of a queue.
func QueueRows(v *kernel.View, queue *kernel.Resource) Table {
	return OpenTable(v, queue.Key(QueueRowsTable), queue.Topic())
}

func EpochKey(epoch uint64) kernel.Key     { return kernel.NewKey(epochTable).Number(epoch) }
func GroupRowsKey(epoch uint64) kernel.Key { return kernel.NewKey(groupRowsTable).Number(epoch) }

// WideEpochValue stands under the EpochKey of one partition's part of a group on all partitions. It
// starts as no name does.
func WideEpochValue(groupEpoch uint64) []byte { return kernel.Key{0}.Number(groupEpoch) }

// GroupOfEpoch returns the name of the group that is in an epoch, or none if that has ended, and
// whether it reads all partitions.
func GroupOfEpoch(v *kernel.View, epoch uint64) (name string, wide bool) {
	value := v.Get(EpochKey(epoch))
	if wide = len(value) > 0 && value[0] == 0; wide {
		groupEpoch, _ := kernel.CutNumber(value[1:])
		value = v.Get(EpochKey(groupEpoch))
	}
	return string(value), wide
}

// GroupRows opens the rows of a group.
func GroupRows(v *kernel.View, epoch uint64) Table {
	return OpenTable(v, GroupRowsKey(epoch), kernel.TopicOf(0, epoch))
}
