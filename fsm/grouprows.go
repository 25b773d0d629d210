package fsm

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

// intake turns the events after a group's place into rows, as a receive asks for them.
type intake struct {
	view  *view
	group *group
	table table
	batch int
	ahead []*event        // read, and not yet passed
	next  *leasequeue.Row // for the first of them
}

// Peek implements leasequeue.Source. It passes the events that the group leaves out.
func (in *intake) Peek() (*leasequeue.Row, error) {
	for g := in.group; in.next == nil && !in.table.Exhausted() && in.readAhead(); {
		e := in.ahead[0]
		if e.purged() || len(g.Source.Types) > 0 && !slices.Contains(g.Source.Types, e.Type) {
			in.table.Work++
			in.Advance()
			continue
		}
		in.next = in.view.scratch.rows.next()
		*in.next = leasequeue.Row{Id: e.Sequence, Ref: e.record, Size: eventSize(g.source, e), Key: e.Key, Due: e.committed}
		if g.source.kind == setKind {
			in.next.Key = e.Stream
		}
	}
	return in.next, in.view.err
}

// Advance implements leasequeue.Source.
func (in *intake) Advance() {
	pass(in.group.Place, in.ahead[0])
	in.ahead, in.next = in.ahead[1:], nil
}

func (in *intake) readAhead() bool {
	if v, g := in.view, in.group; len(in.ahead) == 0 {
		bytes := 0
		v.walk(g.history, g.Place.Position, g.history.length, false, func(e *event) bool {
			if !v.spend(e.size) {
				return false
			}
			in.ahead, bytes = append(in.ahead, e), bytes+e.size
			return len(in.ahead) < in.batch && bytes < commands.MaxPayloadBytes
		})
		in.batch = 16 // The first batch usually fills the receive, and what is read in vain is read again.
	}
	return len(in.ahead) > 0
}

func (v *view) openDispatching(name string) (*group, error) {
	g, err := v.openGroup(name, mayConsume)
	if err == nil && g.Paused {
		return nil, commands.DispatchPaused.Errorf("group %q is paused; call groups/resume", name)
	}
	return g, err
}

func receiveEvents(tx *txn, m *commands.GroupReceiveRequest) (*commands.EventDeliveries, error) {
	g, err := tx.openDispatching(m.Group)
	if err != nil {
		return nil, err
	}
	t, policy, before := tx.groupRows(g.Epoch), policyOf(g.Retry, m.Claiming.Lease), g.Place.Position
	source := &intake{view: &tx.view, group: g, table: t, batch: max(int(m.Claiming.Max), 1)}
	taken := tx.receive(t, m.Claiming, policy, source)
	if len(g.Source.Types) > 0 {
		// What is left out after the last delivery need not wait for another receive.
		_, err = source.Peek()
	}
	if g.Place.Position != before {
		tx.saveGroup(g)
	}
	reply := &commands.EventDeliveries{Deliveries: make([]*commands.EventDelivery, len(taken)), Lease: duration(policy.Lease), Incomplete: tx.incomplete(t.Exhausted())}
	for i, row := range taken {
		e := &tx.scratch.events.next().fields
		e.Sequence = row.Id
		reply.Deliveries[i] = &commands.EventDelivery{Event: e, Attempt: row.Attempts, Token: tx.issue(g.source, g.Epoch, row)}
	}
	return reply, err
}

// fillEvents goes by the tokens, because the group may be gone.
func (v *view) fillEvents(reply *commands.EventDeliveries) error {
	if len(reply.Deliveries) == 0 {
		return nil
	}
	source := v.sourceOf(parseToken(reply.Deliveries[0].Token))
	if err := v.require(source, mayConsume); err != nil {
		return err
	}
	for _, d := range reply.Deliveries {
		t := parseToken(d.Token)
		if row := v.held(t, reply.Stamp); row != nil {
			d.Event = v.showRow(source, row)
		} else if e := v.eventAt(source.partition.history(), t.row); e != nil {
			e.Data, e.Headers = nil, nil
			d.Event = v.show(source, e)
		}
	}
	return nil
}

// showRow returns what the caller may see of the event of a group's row.
func (v *view) showRow(source *resource, row *leasequeue.Row) *commands.Event {
	e := v.eventNumbered(row.Ref)
	if e == nil || e.purged() || e.Sequence != row.Id || e.partition != source.partition.Id {
		v.damaged("the event of row %d is missing, or is another", row.Id)
		return nil
	}
	return v.show(source, e)
}

func listDeadEvents(v *view, m *commands.ListDeadEventsRequest) (*commands.DeadEventList, error) {
	g, err := v.openGroup(m.Group, mayRead)
	if err != nil {
		return nil, err
	}
	t, reply := v.groupRows(g.Epoch), &commands.DeadEventList{Cut: v.cut()}
	reply.More, err = v.listRows(t, leasequeue.Dead, "", m.Limit, m.Cursor, func(row *leasequeue.Row, lastError string) {
		reply.Dead = append(reply.Dead, &commands.DeadEvent{Event: v.showRow(g.source, row), Attempt: row.Attempts, Error: lastError})
	})
	return reply, err
}

func eachDeadEvent(remedy func(table, *leasequeue.Row) error) func(*txn, *commands.DeadEventsRequest) (*commands.Count, error) {
	return func(tx *txn, m *commands.DeadEventsRequest) (*commands.Count, error) {
		g, err := tx.openGroup(m.Group, mayManage)
		if err != nil {
			return nil, err
		}
		return tx.eachDead(tx.groupRows(g.Epoch), m.Sequences, m.All, remedy)
	}
}

// sweep deletes the rows of an epoch that has ended. What is too much for one command is left to
// the leader's chores.
func (tx *txn) sweep(epoch uint64) {
	var keys []key
	for _, prefix := range []key{groupRowsKey(epoch), append(key{frontTable}, groupRowsKey(epoch)...)} {
		tx.scan(prefix, func(rest, _ []byte) bool {
			if len(keys) == commands.MaxWork {
				return false
			}
			keys = append(keys, slices.Concat(prefix, rest))
			return true
		})
	}
	for _, k := range keys {
		tx.writes.Delete(k)
	}
	if k := newKey(sweepTable).number(epoch); len(keys) == commands.MaxWork {
		tx.writes.Put(k, []byte{})
	} else {
		tx.writes.Delete(k)
	}
}

// sweeps returns the chore for an ended epoch that still has rows, if there is one.
func (v *view) sweeps() (due [][]byte) {
	v.scan(key{sweepTable}, func(rest, _ []byte) bool {
		epoch, _ := cutNumber(rest)
		due = append(due, encodeChore(sweepChore, &statepb.Counter{Value: epoch}))
		return false
	})
	return due
}

func sweep(tx *txn, request []byte) {
	var epoch statepb.Counter
	if tx.decodeCopy(request, &epoch) {
		tx.sweep(epoch.Value)
	}
}
