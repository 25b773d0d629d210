package raftnode

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/hashicorp/go-hclog"
)

const repeatWarningAfter = time.Minute

// warn logs a lasting condition now and then. The message and first string value tell them apart.
func (n *Node) warn(message string, args ...any) {
	key := message
	if subject, ok := args[1].(string); ok {
		key = fmt.Sprint(message, subject)
	}
	if last, ok := n.warned.Load(key); !ok || time.Since(last.(time.Time)) > repeatWarningAfter { //nolint:forcetypeassert // Stored below.
		n.warned.Store(key, time.Now())
		n.logger.Warn(message, args...)
	}
}

// libraryLogger passes the Raft libraries' messages on at the debug level. They call each missed
// heartbeat an error, and the node reports what matters itself.
func libraryLogger(logger *slog.Logger) hclog.Logger {
	if !logger.Enabled(context.Background(), slog.LevelDebug) {
		return hclog.NewNullLogger()
	}
	return hclog.FromStandardLogger(slog.NewLogLogger(logger.Handler(), slog.LevelDebug), &hclog.LoggerOptions{Name: "raft", Level: hclog.Debug})
}
