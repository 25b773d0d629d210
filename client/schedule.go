package client

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
)

// A Schedule enqueues a message of type T at each tick of a cron line.
type Schedule[T any] struct {
	queue *Queue[T]
	name  string
}

// Schedule names a schedule for the queue. The name is one of the whole partition's.
func (q *Queue[T]) Schedule(name string) *Schedule[T] { return &Schedule[T]{queue: q, name: name} }

// Missed says which of a schedule's ticks run once they are over a minute late.
type Missed string

// The choices of Missed.
const (
	MissedOnce Missed = "once" // The latest.
	MissedSkip Missed = "skip" // None.
	MissedAll  Missed = "all"
)

// ScheduleConfig is what defines a schedule, besides its message's data.
type ScheduleConfig struct {
	// Cron has five fields, such as "30 2 * * *", or six with the second first.
	Cron string
	// TimeZone is an IANA name. Default: UTC.
	TimeZone string
	// Missed defaults to MissedOnce.
	Missed Missed
	// SkipOverlap skips a tick while the last message is neither finished nor dead.
	SkipOverlap bool
	// Priority is that of its messages, from -9 to 9.
	Priority int32
	// Headers, if any, is a JSON object.
	Headers json.RawMessage
}

// Put creates or replaces the schedule. That doubles and loses no tick and keeps a pause, so each
// instance of a service can call it as it starts.
func (s *Schedule[T]) Put(ctx context.Context, value T, config ScheduleConfig) error {
	data, err := encode(s.queue.client.codec(), value)
	if err != nil {
		return err
	}
	_, err = Call(ctx, s.queue.client, commands.OpPutSchedule, &commands.PutScheduleRequest{Schedule: s.name, Definition: &commands.ScheduleDefinition{
		Queue: s.queue.name, Data: data, Headers: config.Headers, Priority: config.Priority,
		Cron: config.Cron, TimeZone: config.TimeZone, Missed: string(config.Missed), SkipOverlap: config.SkipOverlap,
	}})
	return err
}

// Pause stops the ticks until Resume.
func (s *Schedule[T]) Pause(ctx context.Context) error {
	return s.change(ctx, commands.OpPauseSchedule)
}

// Resume lets a paused schedule tick again, from now.
func (s *Schedule[T]) Resume(ctx context.Context) error {
	return s.change(ctx, commands.OpResumeSchedule)
}

// Delete removes the schedule. The messages that it has enqueued stay.
func (s *Schedule[T]) Delete(ctx context.Context) error {
	return s.change(ctx, commands.OpDeleteSchedule)
}

// Erase is Delete that has the schedule's body leave the disks, and holds after a restore to an earlier point.
// It needs the permission purge on the queue.
func (s *Schedule[T]) Erase(ctx context.Context) error {
	_, err := Call(ctx, s.queue.client, commands.OpEraseSchedule, &commands.EraseScheduleRequest{Schedule: s.name, Queue: s.queue.name})
	return err
}

func (s *Schedule[T]) change(ctx context.Context, op commands.Op[*commands.ScheduleRequest, *commands.Done]) error {
	_, err := Call(ctx, s.queue.client, op, &commands.ScheduleRequest{Schedule: s.name})
	return err
}

// ScheduleInfo is where a schedule stands. A time is zero if there is none.
type ScheduleInfo struct {
	Name, Queue string
	Config      ScheduleConfig
	Data        json.RawMessage
	// Redacted says that some or all of the data and headers were left out.
	Redacted bool
	// Owner is the principal with whose grants it acts.
	Owner  string
	Paused bool
	// Next has the next five ticks, unless it is paused.
	Next []time.Time
	// Last is the latest tick that was enqueued, and LastID its message.
	Last   time.Time
	LastID string
	// LastSkipped is the latest tick that was left out, as missed or for an overlap.
	LastSkipped time.Time
	// Error says why it has been unable to enqueue since FailingSince.
	Error        string
	FailingSince time.Time
}

// Info shows the schedule's next ticks, its last run and its error.
func (s *Schedule[T]) Info(ctx context.Context) (ScheduleInfo, error) {
	found, err := Call(ctx, s.queue.client, commands.OpGetSchedule, &commands.ScheduleRequest{Schedule: s.name})
	if err != nil {
		return ScheduleInfo{}, err
	}
	return newScheduleInfo(found.Info)
}

// Schedules yields the schedules of the client's partition, by name.
func (c *Client) Schedules(ctx context.Context) iter.Seq2[ScheduleInfo, error] {
	pages := Pages(ctx, c, commands.OpListSchedules, &commands.ListSchedulesRequest{})
	return items(pages, (*commands.ScheduleList).GetSchedules, newScheduleInfo)
}

func newScheduleInfo(s *commands.Schedule) (ScheduleInfo, error) {
	d := s.Definition
	info := ScheduleInfo{
		Name: s.Schedule, Queue: d.Queue, Data: d.Data, Redacted: s.Redacted, Owner: s.Owner, Paused: s.Paused,
		Config: ScheduleConfig{Cron: d.Cron, TimeZone: d.TimeZone, Missed: Missed(d.Missed), SkipOverlap: d.SkipOverlap, Priority: d.Priority, Headers: d.Headers},
		Last:   timeOrZero(s.Last.GetTick()), LastID: s.Last.GetId(), LastSkipped: timeOrZero(s.LastSkipped),
		Error: s.Error, FailingSince: timeOrZero(s.FailingSince),
	}
	for _, tick := range s.Next {
		info.Next = append(info.Next, tick.AsTime())
	}
	return info, nil
}

func timeOrZero(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

// Tick returns the time for which a schedule enqueued the job, or else the zero time.
func (j *Job[T]) Tick() time.Time {
	headers, _ := decode[struct {
		Tick time.Time `json:"tick"`
	}](JSON{}, j.Headers)
	return headers.Tick
}
