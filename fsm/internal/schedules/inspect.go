package schedules

import (
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/calendar"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

const shownTicks = 5

func getSchedule(v *kernel.View, m *commands.ScheduleRequest) (*commands.FoundSchedule, error) {
	s, err := find(v, m.Schedule)
	if err != nil {
		return nil, err
	}
	return &commands.FoundSchedule{Cut: v.Cut(), Info: s.describe(v)}, nil
}

func listSchedules(v *kernel.View, m *commands.ListSchedulesRequest) (*commands.ScheduleList, error) {
	listed, scope := states, slices.Clip(kernel.Key(nil).Name(v.Tenant).Name(v.Database))
	if m.Failing {
		listed = failing
	}
	if !m.AllPartitions {
		scope = slices.Clip(scope.Name(v.Partition().Name))
	}
	return kernel.List(v, listed.key(scope...), m.Paging,
		func(rest string, _ []byte) *commands.Schedule {
			s := load(v, scope.Last(rest))
			if s == nil || !maySee(v, s.queue(v)) {
				return nil
			}
			shown := s.describe(v)
			if m.AllPartitions {
				shown.Partition = s.partition.Name
			}
			return shown
		},
		func(items []*commands.Schedule, more *commands.More) *commands.ScheduleList {
			return &commands.ScheduleList{Cut: v.Cut(), Schedules: items, More: more}
		})
}

func (s *schedule) describe(v *kernel.View) *commands.Schedule {
	d := s.Definition
	shown := &commands.Schedule{Schedule: s.name, Definition: d, Redacted: true, Owner: s.Owner, Paused: s.Paused, Last: s.Last, Error: s.Error}
	// INVARIANT(schedule-data-needs-read): A schedule shows of its data what its queue would show of a message.
	if queue := s.queue(v); v.Allows(queue, kernel.MayRead) {
		d.Data, d.Headers, shown.Redacted = s.shownBody(v, queue)
	}
	c := s.calendar(v)
	for tick := c.Next(s.through()); !s.Paused && tick.At != calendar.Never && len(shown.Next) < shownTicks; tick = c.Next(tick) {
		shown.Next = append(shown.Next, kernel.Timestamp(tick.At*second))
	}
	if s.LastSkipped != 0 {
		shown.LastSkipped = kernel.Timestamp(s.LastSkipped * second)
	}
	if s.Error != "" {
		shown.FailingSince = kernel.Timestamp(s.FailingSince)
	}
	return shown
}

// EachFailing visits the schedules that have an error.
func EachFailing(v *kernel.View, visit func(p kernel.PartitionName, name string)) {
	v.Scan(failing.key(), func(path, _ []byte) bool {
		v.Spend(0) // It notices the end of the context.
		if s := load(v, path); s != nil {
			visit(s.partition, s.name)
		}
		return true
	})
}

// Overdue is the longest that any schedule has been waiting for its turn.
func Overdue(v *kernel.View) (overdue time.Duration) {
	v.Scan(wakes.key(), func(rest, _ []byte) bool {
		wake, _ := splitWakeKey(rest)
		overdue = time.Duration(max(v.Now-wake, 0))
		return false
	})
	return overdue
}

// shownBody is the schedule's message as the caller may see it.
func (s *schedule) shownBody(v *kernel.View, queue *kernel.Resource) (data, headers []byte, redacted bool) {
	data, headers = s.body(v)
	return v.Redact(queue, data, headers)
}
