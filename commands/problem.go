package commands

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
)

// Code is the kind of a Problem. It is also the target for errors.Is:
//
//	if errors.Is(err, commands.RevisionConflict) { … }
type Code string

// The codes.
const (
	Validation          Code = "Validation"
	NotFound            Code = "NotFound"
	Conflict            Code = "Conflict"
	RevisionConflict    Code = "RevisionConflict"
	AlreadyDecided      Code = "AlreadyDecided"
	IndexNotReady       Code = "IndexNotReady"
	DuplicateEventID    Code = "DuplicateEventId"
	DuplicateMessage    Code = "DuplicateMessage"
	StaleLease          Code = "StaleLease"
	TokenInvalidated    Code = "TokenInvalidated"
	HistoryUnavailable  Code = "HistoryUnavailable"
	CursorExpired       Code = "CursorExpired"
	ResourceExhausted   Code = "ResourceExhausted"
	BudgetExceeded      Code = "BudgetExceeded"
	Unauthenticated     Code = "Unauthenticated"
	PermissionDenied    Code = "PermissionDenied"
	DispatchPaused      Code = "DispatchPaused"
	FormatUnsupported   Code = "FormatUnsupported"
	CommandExpired      Code = "CommandExpired"
	CommandSkipped      Code = "CommandSkipped"
	Corruption          Code = "Corruption"
	RecoveryRequired    Code = "RecoveryRequired"
	Unavailable         Code = "Unavailable"         // certainly not applied
	UnknownWriteOutcome Code = "UnknownWriteOutcome" // send the same command ID again
)

var statuses = map[Code]uint32{
	Validation:          http.StatusBadRequest,
	NotFound:            http.StatusNotFound,
	Conflict:            http.StatusConflict,
	RevisionConflict:    http.StatusConflict,
	AlreadyDecided:      http.StatusConflict,
	IndexNotReady:       http.StatusConflict,
	DuplicateEventID:    http.StatusConflict,
	DuplicateMessage:    http.StatusConflict,
	StaleLease:          http.StatusConflict,
	TokenInvalidated:    http.StatusGone,
	HistoryUnavailable:  http.StatusGone,
	CursorExpired:       http.StatusGone,
	ResourceExhausted:   http.StatusConflict,
	BudgetExceeded:      http.StatusRequestEntityTooLarge,
	Unauthenticated:     http.StatusUnauthorized,
	PermissionDenied:    http.StatusForbidden,
	DispatchPaused:      http.StatusConflict,
	FormatUnsupported:   http.StatusUnprocessableEntity,
	CommandExpired:      http.StatusGone,
	CommandSkipped:      http.StatusUnprocessableEntity,
	Corruption:          http.StatusInternalServerError,
	RecoveryRequired:    http.StatusServiceUnavailable,
	Unavailable:         http.StatusServiceUnavailable,
	UnknownWriteOutcome: http.StatusGatewayTimeout,
}

// Codes lists every code, in the order of their names.
func Codes() []Code { return slices.Sorted(maps.Keys(statuses)) }

// Status is the code's HTTP status.
func (c Code) Status() int { return int(statuses[c]) }

func (c Code) Error() string { return string(c) }

// Errorf makes a problem. Its detail says what went wrong and what to do next, and holds no
// payload and no secret.
func (c Code) Errorf(format string, args ...any) *Problem {
	return &Problem{Code: string(c), Status: statuses[c], Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Code + ": " + p.Detail }

// Is makes errors.Is match a problem with its Code.
func (p *Problem) Is(target error) bool {
	code, ok := target.(Code)
	return ok && string(code) == p.Code
}

// AsProblem returns the problem in err's chain, or nil.
func AsProblem(err error) *Problem {
	problem, _ := errors.AsType[*Problem](err)
	return problem
}

// Retryable reports whether sending the same request again, under the same command ID, is the
// thing to do.
func Retryable(err error) bool {
	return errors.Is(err, Unavailable) || errors.Is(err, UnknownWriteOutcome)
}
