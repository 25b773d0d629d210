package raftnode

import (
	"context"
	"log/slog"
	"time"

	"github.com/hashicorp/go-hclog"
)

const repeatWarningAfter = time.Minute

// warn logs a lasting condition now and then. The message tells conditions apart, and so does the
// value if it is a string.
func (n *Node) warn(message, name string, value any, more ...any) {
	subject, _ := value.(string)
	key := message + subject
	if last, ok := n.warned.Load(key); !ok || time.Since(last.(time.Time)) > repeatWarningAfter {
		n.warned.Store(key, time.Now())
		n.logger.With(name, value).Warn(message, more...)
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
