package client

import (
	"context"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

// Death is zero for an item that is not dead.
type Death struct {
	Died time.Time
	// Cause is "failed", "lapsed" or "expired".
	Cause string
}

func newDeath(died *timestamppb.Timestamp, cause string) Death { return Death{timeOrZero(died), cause} }

// Progress is how far a message, or an event in a group, has come.
type Progress struct {
	// State is "ready", "blocked", "scheduled", "leased", "dead" or "finished".
	State string
	// Errors has the last few failed attempts, the latest first.
	Errors []FailedAttempt
}

// A FailedAttempt ended in a nack or a lapsed lease.
type FailedAttempt struct {
	Time    time.Time
	Attempt uint32
	Error   string
}

func newProgress(state string, attempts []*commands.FailedAttempt) Progress {
	p := Progress{State: state}
	for _, a := range attempts {
		p.Errors = append(p.Errors, FailedAttempt{timeOrZero(a.Time), a.Attempt, a.Error})
	}
	return p
}

// A Backlog is the unfinished work of a queue, or else of a group, in one partition.
type Backlog struct {
	Partition, Queue, Group string
	QueueInfo
}

// Backlogs yields those of all queues and groups of the client's database, by partition.
func (c *Client) Backlogs(ctx context.Context) iter.Seq2[Backlog, error] {
	pages := Pages(ctx, c, commands.OpListBacklogs, &commands.ListBacklogsRequest{Paging: &commands.Paging{Limit: commands.MaxPageItems}})
	return items(pages, (*commands.BacklogList).GetBacklogs, func(b *commands.Backlog) (Backlog, error) {
		t := b.Tally
		return Backlog{b.Partition, b.Queue, b.Group, QueueInfo{
			Ready: t.Ready, Scheduled: t.Scheduled, Leased: t.Leased, Dead: t.Dead, Blocked: t.Blocked, Oldest: t.Oldest.AsDuration(), Paused: b.Paused,
		}}, nil
	})
}
