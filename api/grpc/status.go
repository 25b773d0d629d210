package grpc

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keyload/keyload/commands"
)

// statusCodes is for callers that know only gRPC. The Problem in the details is exact.
var statusCodes = map[commands.Code]codes.Code{
	commands.Validation:          codes.InvalidArgument,
	commands.NotFound:            codes.NotFound,
	commands.Conflict:            codes.Aborted,
	commands.RevisionConflict:    codes.Aborted,
	commands.DuplicateEventID:    codes.AlreadyExists,
	commands.IndexNotReady:       codes.FailedPrecondition,
	commands.AlreadyDecided:      codes.AlreadyExists,
	commands.DuplicateMessage:    codes.AlreadyExists,
	commands.StaleLease:          codes.Aborted,
	commands.TokenInvalidated:    codes.FailedPrecondition,
	commands.HistoryUnavailable:  codes.OutOfRange,
	commands.CursorExpired:       codes.FailedPrecondition,
	commands.ResourceExhausted:   codes.FailedPrecondition,
	commands.BudgetExceeded:      codes.ResourceExhausted, // As gRPC itself refuses a message that is too large.
	commands.Unauthenticated:     codes.Unauthenticated,
	commands.PermissionDenied:    codes.PermissionDenied,
	commands.DispatchPaused:      codes.FailedPrecondition,
	commands.FormatUnsupported:   codes.FailedPrecondition,
	commands.CommandExpired:      codes.FailedPrecondition,
	commands.CommandSkipped:      codes.FailedPrecondition,
	commands.Corruption:          codes.DataLoss,
	commands.RecoveryRequired:    codes.FailedPrecondition,
	commands.Unavailable:         codes.Unavailable,
	commands.UnknownWriteOutcome: codes.DeadlineExceeded,
}

// toStatus wraps a Problem. Any other error is gRPC's own.
func toStatus(err error) error {
	problem := commands.AsProblem(err)
	if problem == nil {
		return err
	}
	code, known := statusCodes[commands.Code(problem.Code)]
	if !known {
		code = codes.Unknown
	}
	detailed, err := status.New(code, problem.Error()).WithDetails(problem)
	if err != nil {
		return status.Error(code, problem.Error())
	}
	return detailed.Err()
}
