package fsm

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/watch"
)

// The tables of delivery. Groups, feeds and pins go by names, because they may be older than their
// partitions and sources.
const (
	queueRowsTable = 'W'                   // partition number, resource number, then what package rows adds
	groupRowsTable = 'V'                   // epoch, then what package rows adds
	frontTable     = leasequeue.FrontTable // the start of a key of one of those two, then an ordering key
	groupTable     = 'G'                   // tenant, database, partition, group
	epochTable     = 'E'                   // epoch; holds the name of the group that is in it
	sweepTable     = 'X'                   // an epoch that has ended, and still has rows
	feedTable      = 'F'                   // tenant, database, principal, feed
	feedCountTable = 'N'                   // principal
	coverTable     = 'C'                   // feed number, index of a source, partition
	offerTable     = 'O'                   // feed number
	pinTable       = 'P'                   // tenant, database, kind, source, partition, stream or none, principal or none, group or feed
)

// messageRecord is a proof and a statepb.Message. Once that is finished, it becomes a markRecord.
const messageRecord = 'q'

// Digests.
const (
	messageDigest = 'q' // partition number, resource number, message ID
	inboxDigest   = 'n' // tenant, database, partition, consumer, message ID
)

const (
	// rowBudget leaves room for the last step of an operation, which may hand back a whole run.
	rowBudget = commands.MaxWork - commands.MaxPageItems - 1
	// replyRoom is what a reply's items may take, beside its stamp and its cursor.
	replyRoom = commands.MaxReplyBytes - 4096
)

// itemSize bounds what an item adds to a reply, in any encoding.
func itemSize(data, headers []byte, names ...string) uint32 {
	size := 512 + len(data) + len(headers) // Field names, numbers, times and a token.
	for _, name := range names {
		size += 2 * len(name) // JSON escapes quotes and backslashes.
	}
	return uint32(size)
}

// table is the rows of a queue or a group.
type table struct {
	*leasequeue.Table
	prefix key
	// topic is signalled when a row may have become due sooner.
	topic watch.Topic
}

// table opens rows, with a fresh budget. They can be changed if the view belongs to a txn.
func (v *view) table(prefix key, topic watch.Topic) table {
	t := v.loaded.tables.get(string(prefix), func(t *table) {
		opened, err := leasequeue.Open(v.store, prefix, v.now, rowBudget)
		v.fail(err)
		*t = table{opened, prefix, topic}
	})
	v.loaded.inUse = append(v.loaded.inUse, t.Table)
	t.Work = 0
	return *t
}

// flushTables ends each command that is kept.
func (tx *txn) flushTables() {
	for _, t := range tx.loaded.inUse {
		tx.fail(t.Flush())
	}
	tx.loaded.inUse = tx.loaded.inUse[:0]
}

// policyOf applies a request's lease, if any, to the settings of a queue or a group.
func policyOf(retry *commands.Retry, lease *durationpb.Duration) leasequeue.Policy {
	retry = retryOrDefault(retry)
	return leasequeue.Policy{
		Lease: int64(cmp.Or(lease, retry.Lease).AsDuration()), MaxAttempts: *retry.MaxAttempts,
		Backoff: int64(retry.Backoff.AsDuration()), MaxBackoff: int64(retry.MaxBackoff.AsDuration()),
	}
}

func duration(nanoseconds int64) *durationpb.Duration {
	return durationpb.New(time.Duration(nanoseconds))
}

// newClaim names the claims of the current command.
func (tx *txn) newClaim() uint64 {
	// INVARIANT(token-issued-once): A claim is named by its command's position, which no other has.
	return tx.position + 1
}

// receive claims rows for a reply. If there are none, the command leaves no receipt.
func (tx *txn) receive(t table, m *commands.Claiming, policy leasequeue.Policy, source leasequeue.Source) []*leasequeue.Row {
	// INVARIANT(deliveries-fit-a-reply): Nothing is claimed that the reply has no room for.
	taken, err := t.Receive(leasequeue.Request{Policy: policy, Claim: tx.newClaim(), Max: max(int(m.Max), 1), MaxBytes: replyRoom, Source: source})
	tx.fail(err)
	tx.noReceipt = len(taken) == 0
	return taken
}

// incomplete says of an empty reply that the budget ended the search, if it did.
func (tx *txn) incomplete(exhausted bool) *bool {
	if tx.noReceipt && (exhausted || tx.work > commands.MaxWork || tx.workBytes > commands.MaxWorkBytes) {
		return new(true)
	}
	return nil
}

// look serves Machine.Look.
func (v *view) look(request commands.Request) (bool, Wait, error) {
	switch m := request.(type) {
	case *commands.ReceiveRequest:
		queue, err := v.open(queueKind, m.Queue, mayConsume)
		if err != nil {
			return false, Wait{}, err
		}
		ready, wait := v.lookAt(v.queueRows(queue))
		return ready, wait, nil
	case *commands.GroupReceiveRequest:
		g, err := v.openDispatching(m.Group)
		if err != nil {
			return false, Wait{}, err
		}
		ready, wait := v.lookAt(v.groupRows(g.Epoch))
		wait.Topics = append(wait.Topics, g.source.topic())
		return ready || g.Place.Position < g.history.length, wait, nil
	}
	return true, Wait{}, nil
}

func (v *view) lookAt(t table) (bool, Wait) {
	next, err := t.NextDue()
	v.fail(err)
	wait := Wait{Topics: []watch.Topic{t.topic}}
	if next != leasequeue.Never {
		wait.Due = time.Unix(0, next)
	}
	return next <= t.Now(), wait
}

// fill serves Machine.Fill.
func (v *view) fill(request commands.Request, reply commands.Message) error {
	switch m := request.(type) {
	case *commands.ReceiveRequest:
		received := reply.(*commands.Deliveries)
		return v.fillMessages(m.Queue, received.Stamp, received.Deliveries...)
	case *commands.ClaimRequest:
		if claim := reply.(*commands.Claim); claim.Granted {
			return v.fillMessages(m.Queue, claim.Stamp, claim.Delivery)
		}
	case *commands.GroupReceiveRequest:
		return v.fillEvents(reply.(*commands.EventDeliveries))
	case *commands.OfferRequest:
		return v.fillOffer(m.Feed, reply.(*commands.Offer))
	}
	return nil
}

// listRows gives a page of the rows in a state to add, and says where the next one starts.
func (v *view) listRows(t table, in leasequeue.State, orderingKey string, limit uint32, cursor string, add func(row *leasequeue.Row, lastError string)) (*commands.More, error) {
	subject := slices.Clip(t.prefix).number(uint64(in)).last(orderingKey)
	var from leasequeue.Position
	if cursor != "" {
		c, err := v.openCursor(subject, cursor)
		if err != nil {
			return nil, err
		}
		from = leasequeue.Position{Time: int64(c.Low), ID: c.High}
	}
	left, room := cmp.Or(int(limit), commands.DefaultPageItems), replyRoom
	next, err := t.List(in, orderingKey, from, func(row *leasequeue.Row) (bool, error) {
		why := v.lastError(t, row)
		// Free text can grow sixfold in JSON.
		if left, room = left-1, room-int(row.Size)-6*len(why); left < 0 || room < 0 || !v.spend(int(row.Size)) {
			return false, nil
		}
		add(row, why)
		return true, nil
	})
	if v.fail(err); next == nil {
		return &commands.More{}, nil
	}
	return v.more(subject, &statepb.Cursor{Low: uint64(next.Time), High: next.ID}), nil
}

// lastError is what a row's last nack said, or else why it is dead.
func (v *view) lastError(t table, row *leasequeue.Row) string {
	text, err := t.LastError(row)
	switch v.fail(err); {
	case text != "" || row.State(t.Now()) != leasequeue.Dead:
		return text
	case row.Expired(t.Now()):
		return "expired"
	case row.Claim != 0:
		return "the last lease lapsed"
	}
	return "given up with no reason"
}

// eachDead applies a remedy to the dead rows among ids, or else to as many of all as one command may.
func (tx *txn) eachDead(t table, ids []uint64, all bool, remedy func(table, *leasequeue.Row) error) (*commands.Count, error) {
	count := new(commands.Count)
	apply := func(row *leasequeue.Row) (bool, error) {
		if !tx.spend(int(row.Size)) {
			return false, nil
		}
		count.Count++
		return true, remedy(t, row)
	}
	if all {
		_, err := t.List(leasequeue.Dead, "", leasequeue.Position{}, apply)
		tx.fail(err)
		left, err := t.CountDead()
		tx.fail(err)
		count.HasMore = left > 0
	}
	for _, id := range ids {
		row, err := t.Get(id)
		// INVARIANT(remedies-take-only-the-dead): Redrive and discard leave a live row alone.
		if tx.fail(err); row == nil || row.State(t.Now()) != leasequeue.Dead {
			continue
		}
		done, err := apply(row)
		if tx.fail(err); !done || t.Exhausted() {
			return nil, overBudget("name fewer at once")
		}
	}
	if count.Count > 0 {
		tx.signal(t.topic)
	}
	return count, nil
}

// endLeases makes every leased row due again, in all partitions, after a restore.
func (tx *txn) endLeases() {
	var prefixes []key
	tx.eachQueue(func(_ *definition, prefix key) { prefixes = append(prefixes, prefix) })
	tx.eachGroup(func(_ partitionName, _ string, g *statepb.Group) { prefixes = append(prefixes, groupRowsKey(g.Epoch)) })
	for _, prefix := range prefixes {
		// INVARIANT(restore-ends-leases): No worker of an earlier life holds a row in the next.
		tx.fail(tx.table(prefix, 0).Recall())
	}
}
