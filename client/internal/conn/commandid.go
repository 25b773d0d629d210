package conn

import (
	"crypto/sha256"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

// The lifetimes of the command IDs that a client makes up.
const (
	DefaultIDLifetime = time.Hour
	WorkerIDLifetime  = 10 * time.Minute
	// MinIDLifetime outlasts the time for which a node keeps a command waiting.
	MinIDLifetime = 10 * time.Second
)

// A clusterClock carries the cluster's last known time on, so that this machine's clock may be wrong.
type clusterClock struct{ last atomic.Pointer[reading] }

type reading struct{ cluster, local time.Time }

func (c *clusterClock) observe(cluster *timestamppb.Timestamp) {
	if cluster != nil {
		c.last.Store(&reading{cluster.AsTime(), time.Now()})
	}
}

func (c *clusterClock) now() time.Time {
	if last := c.last.Load(); last != nil {
		return last.cluster.Add(time.Since(last.local))
	}
	return time.Now()
}

// An OwnID is a command ID that the client makes up. The calls of one decision share it.
type OwnID struct {
	text     string
	deadline time.Time
	// inDoubt is set once an attempt under it may have been applied.
	inDoubt bool
}

// renew makes the ID anew if it has half a lifetime too little or too much, and reports whether it did.
func (id *OwnID) renew(now time.Time, lifetime time.Duration) bool {
	deadline := now.Add(lifetime)
	// INVARIANT(doubtful-id-is-kept): The client replaces an ID only if no attempt under it went unanswered.
	if id.inDoubt || id.text != "" && deadline.Sub(id.deadline).Abs() < lifetime/2 {
		return false
	}
	id.text, id.deadline = commands.NewExpiringID(deadline), deadline
	return true
}

// StepID derives the ID of a later command in a series, so that the whole series can be sent again.
// It lasts as long as the first.
func StepID(id string, step int) string {
	sum := sha256.Sum256([]byte(id))
	name := fmt.Sprintf("%x-%d", sum[:16], step)
	if deadline, expires := commands.DeadlineOf(id); expires {
		return commands.ExpiringID(deadline, name)
	}
	return name
}
