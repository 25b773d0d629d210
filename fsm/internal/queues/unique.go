package queues

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

var holdersTable = kernel.Tables.Claim('H') // partition number, resource number, unique key

func holdersKey(queue *kernel.Resource, uniqueKey string) kernel.Key {
	return queue.Key(holdersTable).Last(uniqueKey)
}

func holdersOf(v *kernel.View, queue *kernel.Resource, uniqueKey string) []uint64 {
	var holders statepb.Holders
	v.Load(holdersKey(queue, uniqueKey), &holders)
	return holders.Rows
}

func hold(tx *kernel.Txn, queue *kernel.Resource, uniqueKey string, row uint64) {
	tx.Save(holdersKey(queue, uniqueKey), &statepb.Holders{Rows: append(holdersOf(&tx.View, queue, uniqueKey), row)})
}

func release(tx *kernel.Txn, queue *kernel.Resource, uniqueKey string, row uint64) {
	if others := slices.DeleteFunc(holdersOf(&tx.View, queue, uniqueKey), func(id uint64) bool { return id == row }); len(others) > 0 {
		tx.Save(holdersKey(queue, uniqueKey), &statepb.Holders{Rows: others})
	} else {
		tx.Writes.Delete(holdersKey(queue, uniqueKey))
	}
}

// makeWay does what on_duplicate asks before a message with a unique key is added, and says so in the result.
func makeWay(tx *kernel.Txn, queue *kernel.Resource, m *commands.Enqueue, row *leasequeue.Row, result *commands.Result) error {
	// INVARIANT(replacements-wait): A message does not go out while the one that it replaced is leased.
	if row.Key == "" {
		row.Key, row.HiddenKey = "\x00"+m.UniqueKey, true // No name starts so.
	}
	holders := holdersOf(&tx.View, queue, m.UniqueKey)
	// INVARIANT(unique-key-has-one-holder): Only by replacing does a message get a unique key that is held.
	if len(holders) > 0 && m.OnDuplicate != "replace" {
		result.Id, result.Skipped = loadMessage(&tx.View, holders[len(holders)-1]).id, new(uint32(1))
		if m.OnDuplicate == "skip" {
			return nil
		}
		return commands.DuplicateMessage.Errorf("message %q of queue %q has the unique_key %q, and is not finished; set on_duplicate to skip or replace", result.Id, queue.Name, m.UniqueKey)
	}
	t := modifyRows(tx, queue)
	for _, id := range holders {
		switch old := rowOf(&tx.View, t, id); {
		case old == nil:
		case old.State(t.Now()) != leasequeue.Leased:
			result.Cancelled = new(true)
			tx.Fail(removeMessage(tx, queue, t, old))
		case old.Key != row.Key:
			return commands.Conflict.Errorf("message %q has the unique_key and is leased, and the new one cannot wait behind it with another key; give both the same key", loadMessage(&tx.View, id).id)
		}
	}
	return delivery.Charge(tx, t)
}
