package queues

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
	"github.com/keyload/keyload/fsm/internal/rule"
)

// IsPaused reports whether a queue delivers nothing in its partition.
func IsPaused(queue *kernel.Resource) bool { return queue.Paused || queue.Stats.Paused }

func getQueue(v *kernel.View, m *commands.QueueRequest) (*commands.QueueInfo, error) {
	queue := v.Resource(kernel.QueueKind, m.Queue)
	if !v.MayWatch(queue) {
		return nil, v.Require(queue, kernel.MayRead)
	}
	t, estimated := delivery.Tally(v, delivery.QueueRows(v, queue))
	info := &commands.QueueInfo{Cut: v.Cut(), Ready: t.Ready, Scheduled: t.Scheduled, Leased: t.Leased, Dead: t.Dead, Oldest: t.Oldest}
	if v.Follows(rule.StuckWorkExplained) {
		info.Blocked, info.BlockedEstimated, info.Paused = &t.Blocked, estimated, new(IsPaused(queue))
	}
	return info, nil
}

func listMessages(v *kernel.View, m *commands.ListMessagesRequest) (*commands.MessageList, error) {
	queue, err := v.Open(kernel.QueueKind, m.Queue, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	page, err := delivery.NewListing(v, delivery.QueueRows(v, queue), delivery.StateNamed(m.State), m.Key, m.Limit, m.Cursor)
	if err != nil {
		return nil, err
	}
	reply := &commands.MessageList{Cut: v.Cut()}
	reply.More = page.More(page.Rows(func(row *leasequeue.Row, s delivery.Standing) {
		reply.Messages = append(reply.Messages, showRow(v, queue, row, s))
	}))
	return reply, nil
}

func showRow(v *kernel.View, queue *kernel.Resource, row *leasequeue.Row, s delivery.Standing) *commands.QueuedMessage {
	m, redacted := showMessage(v, queue, row.Id)
	shown := &commands.QueuedMessage{
		Id: m.id, Key: shownKey(row), Data: m.data, Headers: m.headers, Redacted: redacted, Priority: row.Priority, UniqueKey: m.uniqueKey,
		Due: kernel.Timestamp(row.Due), Attempt: row.Attempts, Error: s.Error, Died: s.Died, Cause: s.Cause,
	}
	if s.Blocker != nil {
		shown.BlockedBy = loadMessage(v, s.Blocker.Id).id
	}
	return shown
}

func inspectMessage(v *kernel.View, m *commands.InspectMessageRequest) (*commands.InspectedMessage, error) {
	queue, err := v.Open(kernel.QueueKind, m.Queue, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	id, known := findMessage(v, queue, m.Id)
	if !known {
		return nil, commands.NotFound.Errorf("queue %q knows no message %q in this partition; check the ID and the partition", m.Queue, m.Id)
	} else if id == 0 {
		return &commands.InspectedMessage{Cut: v.Cut(), State: delivery.Finished, Message: &commands.QueuedMessage{Id: m.Id}}, nil
	}
	t := delivery.QueueRows(v, queue)
	row := rowOf(v, t, id)
	if row == nil {
		return nil, v.Err
	}
	s := delivery.StandingOf(v, t, row)
	reply := &commands.InspectedMessage{Cut: v.Cut(), State: s.StateName(), Message: showRow(v, queue, row, s), Errors: delivery.FailedAttempts(v, t, row)}
	head, err := t.Head(row.Key)
	if v.Fail(err); row.Behind && head != nil {
		reply.Behind = loadMessage(v, head.Id).id
	}
	return reply, nil
}
