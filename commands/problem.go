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
	Corruption          Code = "Corruption"
	RecoveryRequired    Code = "RecoveryRequired"
	Unavailable         Code = "Unavailable"         // certainly not applied
	UnknownWriteOutcome Code = "UnknownWriteOutcome" // send the same command ID again
)

var codes = map[Code]struct {
	status uint32
	stored bool
}{
	Validation:          {http.StatusBadRequest, true},
	NotFound:            {http.StatusNotFound, true},
	Conflict:            {http.StatusConflict, true},
	RevisionConflict:    {http.StatusConflict, true},
	DuplicateEventID:    {http.StatusConflict, true},
	DuplicateMessage:    {http.StatusConflict, true},
	StaleLease:          {http.StatusConflict, true},
	TokenInvalidated:    {http.StatusGone, true},
	HistoryUnavailable:  {http.StatusGone, true},
	CursorExpired:       {http.StatusGone, false},
	ResourceExhausted:   {http.StatusConflict, true},
	BudgetExceeded:      {http.StatusRequestEntityTooLarge, true},
	Unauthenticated:     {http.StatusUnauthorized, false},
	PermissionDenied:    {http.StatusForbidden, false},
	DispatchPaused:      {http.StatusConflict, false},
	FormatUnsupported:   {http.StatusUnprocessableEntity, false},
	Corruption:          {http.StatusInternalServerError, false},
	RecoveryRequired:    {http.StatusServiceUnavailable, false},
	Unavailable:         {http.StatusServiceUnavailable, false},
	UnknownWriteOutcome: {http.StatusGatewayTimeout, false},
}

// Codes lists every code, in the order of their names.
func Codes() []Code { return slices.Sorted(maps.Keys(codes)) }

// Status is the code's HTTP status.
func (c Code) Status() int { return int(codes[c].status) }

func (c Code) Error() string { return string(c) }

// Storable reports whether this code becomes a command's outcome when the state machine gives it.
func (c Code) Storable() bool { return codes[c].stored }

// Errorf makes a problem. Its detail says what went wrong and what to do next, and holds no
// payload and no secret.
func (c Code) Errorf(format string, args ...any) *Problem {
	return &Problem{Code: string(c), Status: codes[c].status, Detail: fmt.Sprintf(format, args...)}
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
