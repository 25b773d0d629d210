// Package queues stores messages, and hands them out under leases.
package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// Subject is what this package adds to the state machine.
var Subject = kernel.Subject{
	Operations: []kernel.Operation{
		kernel.OnDispatch(commands.OpReceiveQueue, receiveMessages, peekMessages, loadReceived),
		kernel.OnDispatch(commands.OpClaimMessage, claimMessage, nil, loadClaimed),
		kernel.OnWrite(commands.OpRedriveQueue, redriveMessages),
		kernel.OnWrite(commands.OpDiscardQueue, discardMessages),
		kernel.OnWrite(commands.OpRetryMessages, retryMessages),
		kernel.OnWrite(commands.OpPauseQueue, pauseQueue(true)),
		kernel.OnWrite(commands.OpResumeQueue, pauseQueue(false)),
		kernel.OnRead(commands.OpGetQueue, getQueue),
		kernel.OnRead(commands.OpInspectMessage, inspectMessage),
		kernel.OnRead(commands.OpListMessages, listMessages),
	},
	Mutations: []kernel.Mutation{
		kernel.OnMutation((*commands.Mutation).GetEnqueue, kernel.Needs(kernel.MayWrite, kernel.QueueKind, (*commands.Enqueue).GetQueue), enqueue).Growing(),
		kernel.OnMutation((*commands.Mutation).GetCancel, kernel.Needs(kernel.MayWrite, kernel.QueueKind, (*commands.Cancel).GetQueue), cancel),
		kernel.OnMutation((*commands.Mutation).GetEraseMessage, kernel.Needs(kernel.MayPurge, kernel.QueueKind, (*commands.EraseMessage).GetQueue), eraseMessage),
	},
	Restored: endQueueLeases,
	Cleanup:  cleanup,
}

func endQueueLeases(tx *kernel.Txn) {
	var prefixes []kernel.Key
	Each(&tx.View, func(_ *kernel.Definition, prefix kernel.Key) { prefixes = append(prefixes, prefix) })
	delivery.EndLeases(tx, prefixes)
}

// Each visits the rows' prefix of every queue, in every partition that has used it.
func Each(v *kernel.View, visit func(*kernel.Definition, kernel.Key)) {
	v.Scan(kernel.Key{kernel.StatsTable}, func(numbers, value []byte) bool {
		partition, rest := kernel.CutNumber(numbers)
		id, _ := kernel.CutNumber(rest)
		var stats statepb.Stats
		if v.Decode(value, &stats) && stats.Events == 0 {
			if d := v.DefinitionNumbered(id); d != nil && d.Kind == kernel.QueueKind && !v.IsGarbage(partition) {
				visit(d, append(kernel.Key{delivery.QueueRowsTable}, numbers...))
			}
		}
		return true
	})
}

// showMessage returns what the caller may see of a row's message.
func showMessage(v *kernel.View, queue *kernel.Resource, row uint64) (m message, redacted bool) {
	m = loadMessage(v, row)
	m.data, m.headers, redacted = v.Redact(queue, m.data, m.headers)
	return m, redacted
}

func enqueue(tx *kernel.Txn, queue *kernel.Resource, m *commands.Enqueue) (*commands.Result, error) {
	tx.Modify(queue)
	numbered, known := m.Id == "" && tx.Follows(rule.MadeIDsLeaveNothing), false
	switch {
	case numbered:
		m.Id = tx.NumberedID(scopeOf(queue), tx.Writes.Records()+1)
	case m.Id == "":
		m.Id = tx.NewID()
	// INVARIANT(message-id-once): A queue takes each message ID once, even after it is finished.
	default:
		_, known = findMessage(&tx.View, queue, m.Id)
	}
	if known && m.SkipKnown {
		return &commands.Result{Id: m.Id, Skipped: new(uint32(1))}, nil
	} else if known {
		return nil, commands.DuplicateMessage.Errorf("queue %q has already held message %q; give a new message its own ID, or set skip_known", queue.Name, m.Id)
	}
	result := tx.NewResult()
	row := delivery.NewRow(&tx.View)
	*row = leasequeue.Row{Key: m.Key, Priority: m.Priority, Size: kernel.ItemSize(m.Data, m.Headers, m.Id, m.Key, m.UniqueKey), Due: tx.Now + int64(m.Delay.AsDuration())}
	if m.UniqueKey != "" {
		if err := makeWay(tx, queue, m, row, result); err != nil || result.Skipped != nil {
			return result, err
		}
	}
	if most := queue.Settings.GetMaxMessages(); most != 0 && queue.Stats.Count >= most {
		return nil, commands.ResourceExhausted.Errorf("queue %q is full, with %d messages; finish some, discard dead ones, or raise max_messages", queue.Name, queue.Stats.Count)
	}
	if m.Due != nil {
		row.Due = m.Due.AsTime().UnixNano()
	}
	if m.Expires != nil {
		row.Expires = m.Expires.AsTime().UnixNano()
	}
	stored := &statepb.Message{Id: m.Id, Data: m.Data, Headers: m.Headers, UniqueKey: m.UniqueKey, ScopedKey: tx.Follows(rule.IdempotencyKeys)}
	row.Id = appendMessage(tx, queue, stored, numbered)
	if m.UniqueKey != "" {
		hold(tx, queue, m.UniqueKey, row.Id)
	}
	queue.Stats.Count++
	queue.Stats.Bytes += uint64(len(m.Data) + len(m.Headers))
	result.Id = m.Id
	return result, modifyRows(tx, queue).Add(row)
}

// FinishMessage follows the removal of a message's row.
func FinishMessage(tx *kernel.Txn, queue *kernel.Resource, row uint64) {
	m := loadMessage(&tx.View, row)
	tx.VisitBytes(len(m.data) + len(m.headers))
	tx.Modify(queue)
	queue.Stats.Count--
	queue.Stats.Bytes -= uint64(len(m.data) + len(m.headers))
	if m.uniqueKey != "" {
		release(tx, queue, m.uniqueKey, row)
	}
	// INVARIANT(finished-bodies-leave): Of a finished message, only the digest of an ID that was given stays.
	if m.numbered {
		tx.Writes.Remove(row)
	} else {
		tx.Writes.Rewrite(row, kernel.Filed(kernel.UsedIDRecord, m.suffix))
	}
}

func removeMessage(tx *kernel.Txn, queue *kernel.Resource, t delivery.Table, row *leasequeue.Row) error {
	FinishMessage(tx, queue, row.Id)
	return t.Remove(row)
}

// rowOf returns the row of an unfinished message, or nil if the view has failed.
func rowOf(v *kernel.View, t delivery.Table, id uint64) *leasequeue.Row {
	row, err := t.Get(id)
	if v.Fail(err); row == nil {
		v.Damaged("message %d has no row", id)
	}
	return row
}

func cancel(tx *kernel.Txn, queue *kernel.Resource, m *commands.Cancel) (*commands.Result, error) {
	result, err := removeNamed(tx, queue, m.Id)
	if result.GetCancelled() {
		tx.Undoable(kernel.Cancels)
	}
	return result, err
}

func removeNamed(tx *kernel.Txn, queue *kernel.Resource, name string) (*commands.Result, error) {
	id, _ := findMessage(&tx.View, queue, name)
	if id == 0 {
		return &commands.Result{Cancelled: new(false)}, nil
	}
	t := modifyRows(tx, queue)
	row := rowOf(&tx.View, t, id)
	if row == nil {
		return nil, tx.Err
	}
	if err := removeMessage(tx, queue, t, row); err != nil {
		return nil, err
	}
	return &commands.Result{Cancelled: new(true)}, delivery.Charge(tx, t)
}
