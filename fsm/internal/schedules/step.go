package schedules

import (
	"bytes"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/calendar"
	"github.com/keyload/keyload/fsm/internal/kernel"
	"github.com/keyload/keyload/fsm/internal/queues"
	"github.com/keyload/keyload/fsm/internal/statepb"
)

const (
	scheduleHeader = "schedule"
	tickHeader     = "tick"

	// missedAfter is how many seconds late a tick may be and just run. It outlasts any failover.
	missedAfter = 60
	// A failing schedule waits as long as it has been failing, within these bounds.
	minRetry, maxRetry = int64(time.Second), int64(time.Minute)

	// The work of a step, and of all that are proposed together, in small messages. Callers wait meanwhile.
	stepWork, roundWork = 32, 256
	smallMessage        = 4 << 10
)

// work returns how many ticks the schedule's next step may take, and how much work that is.
func (s *schedule) work() (ticks, work int) {
	ticks, each := 1, 1+int(s.BodyBytes)/smallMessage
	if s.Behind {
		ticks = stepWork / each
	}
	return ticks, ticks * each
}

func dueSteps(v *kernel.View, lowDisk bool) (steps []commands.Message, wait kernel.Wait) {
	// INVARIANT(restored-does-not-tick): Until it is resumed, a restored cluster has just the messages of its backup.
	if v.Cluster.Paused {
		return nil, wait
	}
	wait.Topics = append(wait.Topics, changes)
	planned := 0
	v.Scan(wakes.key(), func(rest, _ []byte) bool {
		wake, path := splitWakeKey(rest)
		if wake > v.Now {
			wait.Due = time.Unix(0, wake)
			return false
		}
		work := 1 // That of removing one that was deleted.
		if s := load(v, path); s != nil {
			_, work = s.work()
		}
		steps, planned = append(steps, &statepb.ScheduleStep{Path: bytes.Clone(path), LowDisk: lowDisk}), planned+work
		// INVARIANT(rounds-are-bounded): However many ticks are due, callers wait for few at a time.
		return planned < roundWork
	})
	return steps, wait
}

func runStep(tx *kernel.Txn, m *statepb.ScheduleStep) {
	s := load(&tx.View, m.Path)
	if s == nil {
		removeIfDeleted(tx, m.Path)
	}
	if s == nil || s.Wake == 0 || s.Wake > tx.Now {
		return
	}
	if cause := s.runDueTicks(tx, m.LowDisk); cause == "" {
		s.saveForNextTick(tx)
	} else {
		s.setError(tx, cause)
		s.Behind = false
		s.save(tx, tx.Now+min(max(tx.Now-s.FailingSince, minRetry), maxRetry))
	}
	tx.Position++
}

// runDueTicks stops at a tick that cannot be enqueued, and says why.
func (s *schedule) runDueTicks(tx *kernel.Txn, lowDisk bool) (cause string) {
	c, queue, now := s.calendar(&tx.View), s.queue(&tx.View), tx.Now/second
	for ticks, _ := s.work(); ticks > 0; ticks-- {
		tick := c.Next(s.through())
		if tick.At > now {
			break
		}
		if now-tick.At > missedAfter && s.Definition.Missed != "all" {
			latest := c.Latest(tick, now)
			if latest != tick {
				s.LastSkipped = c.Latest(tick, latest.At-1).At
			}
			tick = latest
		}
		if now-tick.At > missedAfter && s.Definition.Missed == "skip" || s.overlaps(&tx.View, queue) {
			tick = c.Latest(tick, now)
			s.LastSkipped = tick.At
		} else if cause := s.enqueue(tx, queue, tick, lowDisk); cause != "" {
			// INVARIANT(failed-tick-stays-due): A tick that cannot be enqueued is late, and not lost.
			return cause
		}
		// INVARIANT(tick-runs-once): A schedule passes a tick in the same step that enqueues it.
		s.moveTo(tick)
	}
	return ""
}

func (s *schedule) overlaps(v *kernel.View, queue *kernel.Resource) bool {
	return s.Definition.SkipOverlap && s.Last != nil && queues.IsPending(v, queue, s.Last.Id)
}

func (s *schedule) enqueue(tx *kernel.Txn, queue *kernel.Resource, tick calendar.Moment, lowDisk bool) (cause string) {
	// INVARIANT(schedule-acts-as-its-owner): A schedule enqueues only while its owner could.
	if !tx.ActAs(s.Owner) || !tx.Allows(queue, kernel.MayWrite) {
		return fmt.Sprintf("its owner %q may no longer write to queue %q; grant that again, or put the schedule as another principal", s.Owner, queue.Name)
	}
	if lowDisk {
		return "the leader is low on disk, and takes no new data; free some space"
	}
	data, headers := s.body(&tx.View)
	due := kernel.Timestamp(tick.At * second)
	id, err := queues.Enqueue(tx, queue, &commands.Enqueue{
		Queue: queue.Name, Data: data, Headers: s.withOwnHeaders(headers, due.AsTime()), Due: due, Priority: s.Definition.Priority,
	})
	if err != nil {
		return tx.Refusal(err).GetDetail()
	}
	s.Last = &commands.ScheduleRun{Tick: due, Id: id, Enqueued: kernel.Timestamp(tx.Now)}
	s.clearError(tx)
	return ""
}

func (s *schedule) withOwnHeaders(headers []byte, tick time.Time) []byte {
	all, _ := jsontext.AppendQuote([]byte(`{"`+scheduleHeader+`":`), s.name) // A name is valid UTF-8.
	all = append(tick.AppendFormat(append(all, `,"`+tickHeader+`":"`...), time.RFC3339), '"')
	if len(headers) <= len("{}") {
		return append(all, '}')
	}
	return append(append(all, ','), headers[1:]...)
}
