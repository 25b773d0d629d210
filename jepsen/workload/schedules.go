package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/keyload/keyload/commands"
)

// schedules has a few that tick each second, and puts them again and again, as restarting services would.
// Each queue must hold one message for every second since its schedule was first put.
type schedules struct {
	Session
	started map[string]time.Time
}

var scheduleZones = map[string]string{"utc": "UTC", "berlin": "Europe/Berlin", "chatham": "Pacific/Chatham"}

func (w *schedules) Start(ctx context.Context) ([]Actor, error) {
	w.started = map[string]time.Time{}
	for name := range scheduleZones {
		done, err := w.put(ctx, name)
		if err != nil {
			return nil, err
		}
		w.started[name] = done.Stamp.Time.AsTime()
	}
	return []Actor{func(ctx context.Context, rng *rand.Rand) error {
		_, err := w.put(ctx, "berlin")
		time.Sleep(time.Duration(rng.IntN(50)) * time.Millisecond)
		return err
	}}, nil
}

func (w *schedules) put(ctx context.Context, name string) (*commands.Done, error) {
	return Settle(ctx, w.Session, commands.OpPutSchedule, &commands.PutScheduleRequest{Meta: w.command(), Schedule: name,
		Definition: &commands.ScheduleDefinition{Cron: "* * * * * *", TimeZone: scheduleZones[name], Missed: "all", Queue: name, Data: encode(name)}})
}

func (w *schedules) Check(ctx context.Context) error {
	healed, err := w.put(ctx, "utc")
	if err != nil {
		return err
	}
	for name, started := range w.started {
		last, err := w.stopAfter(ctx, name, healed.Stamp.Time.AsTime())
		if err != nil {
			return err
		}
		got, err := w.ticks(ctx, name)
		if err != nil {
			return err
		}
		var want []int64
		for second := started.Unix() + 1; second <= last.Unix(); second++ {
			want = append(want, second)
		}
		if err := sameList("the ticks of "+name, got, want); err != nil {
			return err
		}
	}
	return nil
}

// stopAfter pauses a schedule once it has passed a time, and returns its last tick.
func (w *schedules) stopAfter(ctx context.Context, name string, passed time.Time) (time.Time, error) {
	for {
		found, err := Settle(ctx, w.Session, commands.OpGetSchedule, &commands.ScheduleRequest{Meta: w.scope(), Schedule: name})
		if err != nil {
			return time.Time{}, err
		}
		switch last := found.Info.Last.GetTick().AsTime(); {
		case found.Info.Paused:
			return last, nil
		case last.After(passed):
			_, err = Settle(ctx, w.Session, commands.OpPauseSchedule, &commands.ScheduleRequest{Meta: w.command(), Schedule: name})
		default:
			err = Sleep(ctx, 50*time.Millisecond)
		}
		if err != nil {
			return time.Time{}, fmt.Errorf("schedule %s is at %v: %w", name, found.Info, err)
		}
	}
}

func (w *schedules) ticks(ctx context.Context, queue string) (seconds []int64, err error) {
	for cursor := ""; ; {
		page, err := Settle(ctx, w.Session, commands.OpListMessages, &commands.ListMessagesRequest{Meta: w.scope(), Queue: queue, State: "ready", Cursor: cursor})
		if err != nil {
			return nil, err
		}
		for _, m := range page.Messages {
			seconds = append(seconds, m.Due.Seconds)
		}
		if cursor = page.More.GetCursor(); cursor == "" {
			slices.Sort(seconds)
			return seconds, nil
		}
	}
}
