package queues

import (
	"slices"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/delivery"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/leasequeue"
)

var stateNames = []string{leasequeue.Ready: "ready", leasequeue.Scheduled: "scheduled", leasequeue.Leased: "leased", leasequeue.Dead: "dead"}

func getQueue(v *kernel.View, m *commands.QueueRequest) (*commands.QueueInfo, error) {
	queue := v.Resource(kernel.QueueKind, m.Queue)
	if !v.MayWatch(queue) {
		return nil, v.Require(queue, kernel.MayRead)
	}
	t := delivery.QueueRows(v, queue)
	counts, err := t.Count()
	v.Fail(err)
	oldest := t.Now()
	if counts[leasequeue.Ready] > 0 {
		oldest, err = t.OldestReady()
		v.Fail(err)
	}
	return &commands.QueueInfo{
		Cut: v.Cut(), Ready: counts[leasequeue.Ready], Scheduled: counts[leasequeue.Scheduled], Leased: counts[leasequeue.Leased],
		Dead: counts[leasequeue.Dead], Oldest: delivery.Duration(t.Now() - oldest),
	}, nil
}

func listMessages(v *kernel.View, m *commands.ListMessagesRequest) (*commands.MessageList, error) {
	queue, err := v.Open(kernel.QueueKind, m.Queue, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	t, reply := delivery.QueueRows(v, queue), &commands.MessageList{Cut: v.Cut()}
	reply.More, err = delivery.ListRows(v, t, leasequeue.State(slices.Index(stateNames, m.State)), m.Key, m.Limit, m.Cursor, func(row *leasequeue.Row, lastError string) {
		shown, redacted := showMessage(v, queue, row.Id)
		reply.Messages = append(reply.Messages, &commands.QueuedMessage{
			Id: shown.id, Key: row.Key, Data: shown.data, Headers: shown.headers, Redacted: redacted,
			Due: kernel.Timestamp(row.Due), Attempt: row.Attempts, Error: lastError,
		})
	})
	return reply, err
}
