package api

import (
	"context"
	"errors"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/raftnode"
)

// Busy is the answer when a request or its reply does not fit the node's memory budget.
func Busy() *commands.Problem {
	return commands.Unavailable.Errorf("the node holds too many requests and replies; try again shortly, or with less at once")
}

// Stopping is the answer of a node that is shutting down.
func Stopping() *commands.Problem {
	return commands.Unavailable.Errorf("the node is shutting down; try another")
}

// problem words an error of a request that had no effect.
func (s *Service) problem(err error) *commands.Problem {
	if problem := commands.AsProblem(err); problem != nil {
		return problem
	}
	if bug, ok := errors.AsType[*fsm.Bug](err); ok {
		s.log.Error("a request met a bug", "cause", bug.Cause, "stack", string(bug.Stack))
		return commands.Corruption.Errorf("the request met a bug in keyload, which is no sign of damaged data; report it, with this node's log")
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return commands.Unavailable.Errorf("the request's deadline passed; allow more time, or ask for less")
	case errors.Is(err, context.Canceled):
		return commands.Unavailable.Errorf("the request was cancelled; send it again")
	case errors.Is(err, store.ErrCorrupt):
		s.log.Error("a request met damage", "detail", err)
		return commands.Corruption.Errorf("%v; use another node. Mend this one from its peers if they are healthy, and otherwise restore a backup", err)
	case errors.Is(err, raftnode.ErrNoMember):
		return commands.NotFound.Errorf("%v; cluster/status lists the members", err)
	case errors.Is(err, raftnode.ErrRefused):
		return commands.Conflict.Errorf("%v", err)
	case errors.Is(err, store.ErrClosed), s.draining.Err() != nil:
		return Stopping()
	}
	return commands.Unavailable.Errorf("%v; try again, on this node or another", err)
}

// isDamage reports whether an error is one that sending the request again would meet again.
func isDamage(err error) bool {
	return errors.Is(err, store.ErrCorrupt) || errors.As(err, new(*fsm.Bug))
}

// unknownOutcome words an error that came once a command was handed to the log.
func (r *Request) unknownOutcome(cause error) *commands.Problem {
	problem := commands.UnknownWriteOutcome.Errorf("the command may have been applied (%v); send it again under the same command_id", cause)
	problem.CommandId = r.call.Request.GetMeta().CommandId
	return problem
}
