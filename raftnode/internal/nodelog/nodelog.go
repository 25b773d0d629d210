// Package nodelog is a node's logger, for code that meets the same trouble many times a second.
package nodelog

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const repeatAfter = time.Minute

// Logger is a slog.Logger that can also report lasting conditions.
type Logger struct {
	*slog.Logger
	reported sync.Map
}

// Lasting logs a condition once a minute. The message tells conditions apart, and so does the value
// if it is a string.
func (l *Logger) Lasting(level slog.Level, message, name string, value any, more ...any) {
	subject, _ := value.(string)
	key := message + subject
	if last, ok := l.reported.Load(key); !ok || time.Since(last.(time.Time)) > repeatAfter {
		l.reported.Store(key, time.Now())
		l.With(name, value).Log(context.Background(), level, message, more...)
	}
}
