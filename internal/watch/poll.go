package watch

import (
	"context"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Poll reports whether a condition was met within the limit. It is for work that is too rare to
// deserve a signal of its own.
func Poll(ctx context.Context, limit time.Duration, met func() bool) bool {
	for deadline := time.Now().Add(limit); !met(); {
		if time.Now().After(deadline) || !Sleep(ctx, 2*time.Millisecond) {
			return false
		}
	}
	return true
}
