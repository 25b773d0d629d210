package fsm

import "github.com/keyload/keyload/commands"

func markInbox(tx *txn, m *commands.Inbox) (*commands.Result, error) {
	d := newKey(inboxDigest).name(tx.tenant).name(tx.database).name(tx.partition().name).name(m.Consumer).last(m.MessageId).digest()
	// INVARIANT(inbox-marks-once): The effects of an outside message are committed once for each consumer.
	if tx.marked(d) {
		return nil, commands.DuplicateMessage.Errorf("consumer %q has already handled message %q; acknowledge it at its source, and go on", m.Consumer, m.MessageId)
	}
	tx.mark(d)
	return &commands.Result{}, nil
}
