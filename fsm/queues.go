package fsm

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// message is a journal record with a body. Its row's ID is that record's number.
type message struct {
	proof         proof
	id            string
	data, headers []byte
}

var stateNames = []string{leasequeue.Ready: "ready", leasequeue.Scheduled: "scheduled", leasequeue.Leased: "leased", leasequeue.Dead: "dead"}

func (v *view) queueRows(queue *resource) table {
	return v.table(queue.key(queueRowsTable), queue.topic())
}

// eachQueue visits the rows' prefix of every queue, in every partition that has used it.
func (v *view) eachQueue(visit func(*definition, key)) {
	v.scan(key{statsTable}, func(numbers, value []byte) bool {
		_, rest := cutNumber(numbers)
		id, _ := cutNumber(rest)
		var stats statepb.Stats
		if v.decode(value, &stats) && stats.Events == 0 {
			if d := v.definitionNumbered(id); d.kind == queueKind {
				visit(d, append(key{queueRowsTable}, numbers...))
			}
		}
		return true
	})
}

func (r *resource) messageDigest(id string) digest {
	return append(make(key, 0, 64), messageDigest).number(r.partition.Id).number(r.Id).last(id).digest()
}

// findMessage reports whether a queue has ever held an ID, and gives its row's ID while it does.
func (v *view) findMessage(d digest) (row uint64, known bool) {
	v.candidates(d, func(number uint64, record []byte) bool {
		if isFiled(record, messageRecord, d) {
			row = number
		}
		known = row != 0 || isFiled(record, markRecord, d)
		return !known
	})
	return row, known
}

// message returns the message of a row. It points into the view.
func (v *view) message(row uint64) (m message) {
	record := v.record(row)
	if len(record) < filedHeader || record[0] != messageRecord {
		v.damaged("record %d is no message", row)
		return m
	}
	var stored statepb.Message
	v.decoded(stored.UnmarshalVTUnsafe(record[filedHeader:]))
	return message{proof: proof(record[1:]), id: stored.Id, data: stored.Data, headers: stored.Headers}
}

// showMessage returns what the caller may see of a row's message.
func (v *view) showMessage(queue *resource, row uint64) (m message, redacted bool) {
	m = v.message(row)
	m.data, m.headers, redacted = v.hiddenIn(queue).redact(m.data, m.headers)
	return m, redacted
}

func enqueue(tx *txn, queue *resource, m *commands.Enqueue) (*commands.Result, error) {
	tx.change(queue)
	named, known := m.Id != "", false
	if !named {
		m.Id = tx.newID()
	}
	d := queue.messageDigest(m.Id)
	// INVARIANT(message-id-once): A queue takes each message ID once, even after it is finished.
	if named {
		_, known = tx.findMessage(d)
	}
	if known && m.SkipKnown {
		return &commands.Result{Id: m.Id, Skipped: new(uint32(1))}, nil
	} else if known {
		return nil, commands.DuplicateMessage.Errorf("queue %q has already held message %q; give a new message its own ID, or set skip_known", queue.name, m.Id)
	}
	if most := queue.Settings.GetMaxMessages(); most != 0 && queue.stats.Count >= most {
		return nil, commands.ResourceExhausted.Errorf("queue %q is full, with %d messages; finish some, discard dead ones, or raise max_messages", queue.name, queue.stats.Count)
	}
	row := tx.scratch.rows.next()
	*row = leasequeue.Row{Key: m.Key, Size: itemSize(m.Data, m.Headers, m.Id, m.Key), Due: tx.now + int64(m.Delay.AsDuration())}
	if m.Due != nil {
		row.Due = m.Due.AsTime().UnixNano()
	}
	if m.Expires != nil {
		row.Expires = m.Expires.AsTime().UnixNano()
	}
	row.Id = tx.writes.Append(tx.encodeFiled(messageRecord, d, &statepb.Message{Id: m.Id, Data: m.Data, Headers: m.Headers}))
	tx.writes.Index(d.hash(), row.Id)
	queue.stats.Count++
	queue.stats.Bytes += uint64(len(m.Data) + len(m.Headers))
	result := tx.scratch.results.next()
	result.Id = m.Id
	return result, tx.queueRows(queue).Add(row)
}

// finishMessage follows the removal of a message's row.
func (tx *txn) finishMessage(queue *resource, row uint64) {
	m := tx.message(row)
	tx.change(queue)
	queue.stats.Count--
	queue.stats.Bytes -= uint64(len(m.data) + len(m.headers))
	// INVARIANT(finished-bodies-leave): Of a finished message, only the digest of its ID stays.
	tx.writes.Rewrite(row, filed(markRecord, m.proof))
}

func (tx *txn) removeMessage(queue *resource, t table, row *leasequeue.Row) error {
	tx.finishMessage(queue, row.Id)
	return t.Remove(row)
}

func cancel(tx *txn, queue *resource, m *commands.Cancel) (*commands.Result, error) {
	id, _ := tx.findMessage(queue.messageDigest(m.Id))
	if id == 0 {
		return &commands.Result{Cancelled: new(false)}, nil
	}
	t := tx.queueRows(queue)
	row, err := t.Get(id)
	if row == nil {
		tx.fail(err)
		tx.damaged("message %d has no row", id)
		return nil, tx.err
	}
	if err := tx.removeMessage(queue, t, row); err != nil {
		return nil, err
	}
	return &commands.Result{Cancelled: new(true)}, tx.charge(t)
}

func receiveMessages(tx *txn, m *commands.ReceiveRequest) (*commands.Deliveries, error) {
	queue, err := tx.open(queueKind, m.Queue, mayConsume)
	if err != nil {
		return nil, err
	}
	t, policy := tx.queueRows(queue), policyOf(queue.Settings.GetRetry(), m.Claiming.Lease)
	taken := tx.receive(t, m.Claiming, policy, nil)
	reply := &commands.Deliveries{Deliveries: make([]*commands.Delivery, len(taken)), Lease: duration(policy.Lease), Incomplete: tx.incomplete(t.Exhausted())}
	for i, row := range taken {
		reply.Deliveries[i] = tx.delivery(queue, row)
	}
	return reply, nil
}

// delivery is what a receipt keeps of a claimed message.
func (v *view) delivery(queue *resource, row *leasequeue.Row) *commands.Delivery {
	return &commands.Delivery{Id: v.message(row.Id).id, Key: row.Key, Attempt: row.Attempts, Token: v.issue(queue, 0, row)}
}

func claimMessage(tx *txn, m *commands.ClaimRequest) (*commands.Claim, error) {
	queue, err := tx.open(queueKind, m.Queue, mayConsume)
	if err != nil {
		return nil, err
	}
	id, _ := tx.findMessage(queue.messageDigest(m.Id))
	policy := policyOf(queue.Settings.GetRetry(), m.Lease)
	row, err := tx.queueRows(queue).Claim(id, m.Due.AsTime().UnixNano(), tx.newClaim(), policy)
	if tx.noReceipt = row == nil; row == nil || err != nil {
		return &commands.Claim{}, err
	}
	return &commands.Claim{Granted: true, Delivery: tx.delivery(queue, row), Lease: duration(policy.Lease)}, nil
}

func (v *view) fillMessages(name string, stamp *commands.Stamp, deliveries ...*commands.Delivery) error {
	queue, err := v.open(queueKind, name, mayConsume)
	if err != nil {
		return err
	}
	for _, d := range deliveries {
		if row := v.held(parseToken(d.Token), stamp); row != nil {
			var m message
			m, d.Redacted = v.showMessage(queue, row.Id)
			d.Data, d.Headers = m.data, m.headers
		}
	}
	return nil
}

// mayWatch reports whether the caller may see how the work on a resource stands.
func (v *view) mayWatch(r *resource) bool { return v.sees(r) || v.allows(r, mayConsume) }

func getQueue(v *view, m *commands.QueueRequest) (*commands.QueueInfo, error) {
	queue := v.resource(queueKind, m.Queue)
	if !v.mayWatch(queue) {
		return nil, v.require(queue, mayRead)
	}
	t := v.queueRows(queue)
	counts, err := t.Count()
	v.fail(err)
	oldest := t.Now()
	if counts[leasequeue.Ready] > 0 {
		oldest, err = t.OldestReady()
		v.fail(err)
	}
	return &commands.QueueInfo{
		Cut: v.cut(), Ready: counts[leasequeue.Ready], Scheduled: counts[leasequeue.Scheduled], Leased: counts[leasequeue.Leased],
		Dead: counts[leasequeue.Dead], Oldest: duration(t.Now() - oldest),
	}, nil
}

func listMessages(v *view, m *commands.ListMessagesRequest) (*commands.MessageList, error) {
	queue, err := v.open(queueKind, m.Queue, mayRead)
	if err != nil {
		return nil, err
	}
	t, reply := v.queueRows(queue), &commands.MessageList{Cut: v.cut()}
	reply.More, err = v.listRows(t, leasequeue.State(slices.Index(stateNames, m.State)), m.Key, m.Limit, m.Cursor, func(row *leasequeue.Row, lastError string) {
		shown, redacted := v.showMessage(queue, row.Id)
		reply.Messages = append(reply.Messages, &commands.QueuedMessage{
			Id: shown.id, Key: row.Key, Data: shown.data, Headers: shown.headers, Redacted: redacted,
			Due: timestamp(row.Due), Attempt: row.Attempts, Error: lastError,
		})
	})
	return reply, err
}

func redriveMessages(tx *txn, m *commands.DeadMessagesRequest) (*commands.Count, error) {
	return tx.eachDeadMessage(m, func(_ *resource, t table, row *leasequeue.Row) error { return t.Redrive(row) })
}

func discardMessages(tx *txn, m *commands.DeadMessagesRequest) (*commands.Count, error) {
	return tx.eachDeadMessage(m, tx.removeMessage)
}

func (tx *txn) eachDeadMessage(m *commands.DeadMessagesRequest, remedy func(*resource, table, *leasequeue.Row) error) (*commands.Count, error) {
	queue, err := tx.open(queueKind, m.Queue, mayManage)
	if err != nil {
		return nil, err
	}
	ids := make([]uint64, len(m.Ids))
	for i, id := range m.Ids {
		ids[i], _ = tx.findMessage(queue.messageDigest(id))
	}
	return tx.eachDead(tx.queueRows(queue), ids, m.All, func(t table, row *leasequeue.Row) error { return remedy(queue, t, row) })
}
