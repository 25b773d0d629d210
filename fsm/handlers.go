package fsm

import (
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/wire"
)

// handlers has the rule for each operation of the catalog, by number.
var handlers = index(
	onWrite(commands.OpCommit, commit),
	onRead(commands.OpGetReceipt, getReceipt),

	onRead(commands.OpReadStream, readStream),
	onRead(commands.OpListStreams, listStreams),
	onRead(commands.OpReplayStream, replayStream),
	onRead(commands.OpReadEvents, readEvents),
	onOpen(commands.OpFollowEvents, followEvents),

	onRead(commands.OpGetDocument, getDocument),
	onRead(commands.OpListDocuments, listDocuments),

	onWrite(commands.OpPutResource, putResource),
	onRead(commands.OpGetResource, getResource),
	onRead(commands.OpListResources, listResources),
	onRead(commands.OpListPartitions, listPartitions),
	onRead(commands.OpListDatabases, listDatabases),

	onWrite(commands.OpReceiveQueue, receiveMessages),
	onWrite(commands.OpClaimMessage, claimMessage),
	onWrite(commands.OpRedriveQueue, redriveMessages),
	onWrite(commands.OpDiscardQueue, discardMessages),
	onRead(commands.OpGetQueue, getQueue),
	onRead(commands.OpListMessages, listMessages),

	onWrite(commands.OpCreateGroup, createGroup),
	onWrite(commands.OpReceiveGroup, receiveEvents),
	onWrite(commands.OpSeekGroup, seekGroup),
	onWrite(commands.OpPauseGroup, pauseGroup(true)),
	onWrite(commands.OpResumeGroup, pauseGroup(false)),
	onWrite(commands.OpDeleteGroup, deleteGroup),
	onWrite(commands.OpRedriveGroup, eachDeadEvent(table.Redrive)),
	onWrite(commands.OpDiscardGroup, eachDeadEvent(table.Remove)),
	onRead(commands.OpGetGroup, getGroup),
	onRead(commands.OpListGroups, listGroups),
	onRead(commands.OpListDeadEvents, listDeadEvents),
	onRead(commands.OpListPins, listPins),

	onWrite(commands.OpOpenEventFeed, openFeed),
	onWrite(commands.OpOfferEventFeed, offerFeed),
	onWrite(commands.OpAckEventFeed, ackFeed),
	onWrite(commands.OpRefreshEventFeed, refreshFeed),
	onWrite(commands.OpReleaseEventFeed, releaseFeed),
	onRead(commands.OpGetEventFeed, getFeed),
	onRead(commands.OpListEventFeeds, listFeeds),
	onOpen(commands.OpTailEventFeed, tailFeed),

	onWrite(commands.OpPutPrincipal, putPrincipal),
	onRead(commands.OpListPrincipals, listPrincipals),
	onWrite(commands.OpCreateKey, createKey),
	onWrite(commands.OpRevokeKey, revokeKey),
	onRead(commands.OpListKeys, listKeys),
	onWrite(commands.OpResumeCluster, resumeCluster),
)

// The commands that the leader proposes on its own. They have no caller and no receipt, and doing
// one twice is harmless.
const (
	foundChore  = 1000
	expireChore = 1001
	sweepChore  = 1002
)

var chores = map[uint32]func(tx *txn, request []byte){foundChore: found, expireChore: expire, sweepChore: sweep}

func encodeChore(number uint32, request commands.Message) []byte {
	return wire.AppendMessage(nil, &statepb.Command{Version: 1, Operation: number, Request: wire.AppendMessage(nil, request)})
}

type writeHandler func(*txn, commands.Request) (commands.Message, error)

type handler struct {
	number uint32
	write  writeHandler
	read   func(*view, commands.Request) (commands.Message, error)
	open   func(commands.Request) itemSource
}

func index(list ...handler) map[uint32]handler {
	byNumber := map[uint32]handler{}
	for _, h := range list {
		byNumber[h.number] = h
	}
	return byNumber
}

// onWrite takes a function that returns its reply without the stamp.
func onWrite[Q commands.Request, R commands.Message](op commands.Op[Q, R], f func(*txn, Q) (R, error)) handler {
	return handler{number: op.Number, write: func(tx *txn, q commands.Request) (commands.Message, error) { return f(tx, q.(Q)) }}
}

func onRead[Q commands.Request, R commands.Message](op commands.Op[Q, R], f func(*view, Q) (R, error)) handler {
	return handler{number: op.Number, read: func(v *view, q commands.Request) (commands.Message, error) { return f(v, q.(Q)) }}
}

func onOpen[Q commands.Request, R commands.Message](op commands.Op[Q, R], f func(Q) itemSource) handler {
	return handler{number: op.Number, open: func(q commands.Request) itemSource { return f(q.(Q)) }}
}
