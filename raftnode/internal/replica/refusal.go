package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// After a snapshot that could not be stored, the next is taken after a pause that grows up to the longest.
const firstPause, longestPause = 5 * time.Second, 30 * time.Minute

var errNoRoom = errors.New("the disk has no room for a snapshot beside the present state")

// refusal is why the replica takes no snapshot, until there is room or a pause has passed.
type refusal struct {
	cause  string
	needed int64
	pause  time.Duration
	until  time.Time
	behind uint64 // The entry that the replica was at.
}

// refuse goes by the free bytes that are needed, if those are known.
func (r *Replica) refuse(cause error, needed int64) error {
	next := &refusal{needed: needed, behind: r.Index.Load()}
	if needed > 0 {
		cause = fmt.Errorf("%w: it needs %d MiB free; make room, or set its folder aside and start it empty", cause, needed>>20+1)
	} else if next.pause = firstPause; r.refusal.Load() != nil {
		next.pause = min(max(4*r.refusal.Load().pause, firstPause), longestPause)
	}
	next.cause, next.until = cause.Error(), time.Now().Add(next.pause)
	r.refusal.Store(next)
	r.Logger.Lasting(slog.LevelError, "this node cannot take the snapshot that it needs", "error", cause)
	return cause
}

// Reconsider ends a refusal whose reason has passed.
func (r *Replica) Reconsider(freeBytes int64) {
	if last := r.refusal.Load(); last != nil && last.cause != "" && (freeBytes >= last.needed && time.Now().After(last.until) || r.Index.Load() > last.behind) {
		r.refusal.CompareAndSwap(last, &refusal{pause: last.pause})
	}
}

// Refusal says why the replica cannot take the snapshot that it needs, if it cannot.
func (r *Replica) Refusal() string {
	if last := r.refusal.Load(); last != nil {
		return last.cause
	}
	return ""
}
