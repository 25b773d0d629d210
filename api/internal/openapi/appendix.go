package openapi

import (
	"fmt"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

var meanings = map[commands.Code]string{
	commands.Validation:          "The request is malformed, or makes no sense in the present state.",
	commands.NotFound:            "What the request names does not exist.",
	commands.Conflict:            "A command ID, an event ID, a unique value or a name is in use for something else.",
	commands.RevisionConflict:    "An expected revision or version was not met. `current_revision` is the one that was found.",
	commands.DuplicateEventID:    "The stream already has this event.",
	commands.AlreadyDecided:      "A read named a command, by command_id and intent, that has its outcome. receipts/get shows it.",
	commands.DuplicateMessage:    "The queue or the inbox has already had this message ID.",
	commands.IndexNotReady:       "The index or unique pointer is still being built. `resources/get` shows how far.",
	commands.StaleLease:          "The delivery was since claimed again, nacked or finished, or is not the first of its key.",
	commands.TokenInvalidated:    "A token, cursor, generation or incarnation no longer holds.",
	commands.HistoryUnavailable:  "The request needs events that were purged or erased.",
	commands.CursorExpired:       "The cursor is too old. Read again with `after` or `before`.",
	commands.ResourceExhausted:   "A queue is full, a principal has too many feeds, or a group or feed pins the events.",
	commands.BudgetExceeded:      "The request or its reply is past a limit.",
	commands.Unauthenticated:     "The key is missing, unknown or revoked.",
	commands.PermissionDenied:    "The key's principal lacks a grant.",
	commands.DispatchPaused:      "The group, or a restored cluster, is paused.",
	commands.FormatUnsupported:   "A snapshot has another reducer or schema, or the request needs a newer node.",
	commands.CommandExpired:      "The deadline in the `command_id` has passed. This attempt did nothing, and what became of an earlier one is no longer known.",
	commands.CommandSkipped:      "The command met a bug, and the operator had the cluster skip it. It had no effect.",
	commands.Corruption:          "The node found damage in its copy. Try another node, and mend this one.",
	commands.RecoveryRequired:    "An operator must act first, such as by `cluster/resume` after a restore.",
	commands.Unavailable:         "The request certainly changed nothing. Send it again.",
	commands.UnknownWriteOutcome: "The write may have happened. Send it again under the same `command_id`.",
}

func (r *reference) errors() {
	r.printf("\n## Errors\n\nAn error is a [Problem](#problem). One with `\"stored\": true` is its command's outcome, so\nanother attempt needs a new `command_id`.\n")
	r.table("code", "HTTP", "can be stored", "meaning")
	for _, code := range commands.Codes() {
		stored := "no"
		if schema.Storable(code) {
			stored = "yes"
		}
		r.row("`"+string(code)+"`", fmt.Sprint(code.Status()), stored, meanings[code])
	}
}

func (r *reference) limits() {
	r.printf("\n## Limits\n\nThe limit on a single field stands beside its type.\n")
	r.table("what", "limit")
	r.row("a name", fmt.Sprintf("1 to %d bytes of UTF-8, without control characters", commands.MaxNameBytes))
	r.row("a token, a cursor or a nack's `error`", grouped(commands.MaxTextBytes)+" bytes")
	r.row("one `data` with its `headers`, or a `state`", fmt.Sprintf("%d MiB, nested %d deep", commands.MaxPayloadBytes>>20, commands.MaxPayloadDepth))
	r.row("one command", fmt.Sprintf("%d MiB, %s mutations, %s events, %s tags", commands.MaxCommandBytes>>20, grouped(commands.MaxMutations), grouped(commands.MaxEvents), grouped(commands.MaxTags)))
	r.row("a page or a receive", fmt.Sprintf("%d MiB, %s items", commands.MaxReplyBytes>>20, grouped(commands.MaxPageItems)))
	r.row("events or rows that one request reads, purges, erases or scans", fmt.Sprintf("%s, and %d MiB", grouped(commands.MaxWork), commands.MaxWorkBytes>>20))
	r.row("a schedule's data and headers, in bytes", grouped(commands.MaxScheduleBytes))
	r.row("the values of one entry of an index", grouped(commands.MaxIndexEntryBytes)+" bytes")
	r.row("the entries of one document in one index", fmt.Sprintf("%s, and %d KiB", grouped(commands.MaxIndexEntries), commands.MaxIndexedBytes>>10))
	r.row("feeds of one principal", grouped(commands.MaxFeeds))
	r.row("open follows and tails of one principal on one node", grouped(commands.MaxOpenStreams))
	r.row("the life of a stream's cursor", shortDuration(commands.CursorLifetime))
	r.row("`due` and `expires`", fmt.Sprintf("up to the year %d", commands.MaxYear))
}
