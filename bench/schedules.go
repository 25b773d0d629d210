package main

import (
	"context"
	"fmt"
	"time"

	"github.com/keyload/keyload/commands"
)

// rowsPerSchedule makes the default million rows 10,000 schedules.
const rowsPerSchedule = 100

func putSchedules(ctx context.Context, d transport, count int, cron string) error {
	return inParallel(ctx, count, 64, func(ctx context.Context, i int) error {
		return send(ctx, d, commands.OpPutSchedule, &commands.PutScheduleRequest{Schedule: fmt.Sprint("s", i),
			Definition: &commands.ScheduleDefinition{Cron: cron, TimeZone: "Europe/Berlin", Queue: deepQueue, Data: payload}})
	})
}

// receiveBesideSchedules compares with a second cluster, since schedules could slow a whole one.
func receiveBesideSchedules(ctx context.Context, c *cluster, rows int) error {
	if err := putSchedules(ctx, c.store().transport, rows/rowsPerSchedule, "0 0 29 2 *"); err != nil {
		return err
	}
	cycle := func(d transport) operation {
		return func(ctx context.Context, _ int) (int, error) { return 1, enqueueReceiveAck(ctx, d, deepQueue) }
	}
	return c.withCluster(ctx, "no-schedules", nil, func(bare *cluster) error {
		return c.contrast(ctx, c.name, cycle(bare.store().transport), cycle(c.store().transport))
	})
}

// sharedTick has all schedules tick at once, beside a caller that commits one job after another.
func sharedTick(ctx context.Context, c *cluster, rows int) error {
	d, count := c.store().transport, rows/rowsPerSchedule
	tick := time.Now().Add(2*time.Second + time.Duration(count)*time.Millisecond).Truncate(time.Second)
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		return err
	}
	if err := putSchedules(ctx, d, count, tick.In(berlin).Format("5 4 15 2 1 *")); err != nil {
		return err
	}
	commit := func(ctx context.Context, _ int) (int, error) { return 1, d.commit(ctx, enqueueOf(emails, payload)) }
	before, err := drive(ctx, 1, time.Until(tick), commit)
	if err != nil {
		return err
	}
	during, err := drive(ctx, 1, time.Second/4, commit)
	if err != nil {
		return err
	}
	var late []time.Duration
	err = eventually(ctx, 100*time.Millisecond, func() error {
		late = nil
		for cursor, more := "", true; more; {
			page, err := call(ctx, d, commands.OpListSchedules, &commands.ListSchedulesRequest{Paging: &commands.Paging{Limit: 1000, Cursor: cursor}})
			if err != nil {
				return err
			}
			for _, s := range page.Schedules {
				if s.Last != nil {
					late = append(late, s.Last.Enqueued.AsTime().Sub(tick))
				}
			}
			cursor, more = page.More.GetCursor(), page.More.GetHasMore()
		}
		return expect(nil, len(late), count)
	})
	if err != nil {
		return err
	}
	return emit(struct {
		Case   string  `json:"case"`
		First  float64 `json:"first_late_ms"`
		Last   float64 `json:"last_late_ms"`
		Before speed   `json:"commits_before"`
		During speed   `json:"commits_during"`
	}{c.name, millis(quantile(late, 0)), millis(quantile(late, 1)), before.speed(), during.speed()})
}
