package client_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/keyloadtest"
)

func TestASchedulesLife(t *testing.T) {
	cluster, ctx := keyloadtest.StartCluster(t, 1), patient(t)
	cluster.Advance(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).Sub(cluster.Now()))
	c := cluster.Client()
	nightly := client.NewQueue[string](c, "reports").Schedule("nightly")
	config := client.ScheduleConfig{Cron: "30 2 * * *", TimeZone: "Asia/Kolkata", Missed: client.MissedAll, SkipOverlap: true, Priority: -2, Headers: json.RawMessage(`{"a":1}`)}
	check(t, nightly.Put(ctx, "sales", config))
	cluster.Advance(48 * time.Hour)

	info, err := nightly.Info(ctx)
	check(t, err)
	night := func(day int) time.Time { return time.Date(2100, 1, day, 21, 0, 0, 0, time.UTC) }
	same(t, info, client.ScheduleInfo{
		Name: "nightly", Queue: "reports", Config: config, Data: json.RawMessage(`"sales"`), Owner: "admin",
		Next: []time.Time{night(3), night(4), night(5), night(6), night(7)}, Last: night(1), LastID: info.LastID, LastSkipped: night(2),
	})

	check(t, nightly.Pause(ctx))
	var paused []bool
	for info, err := range c.Schedules(ctx) {
		check(t, err)
		paused = append(paused, info.Paused)
	}
	same(t, paused, []bool{true})
	check(t, nightly.Resume(ctx))
	check(t, nightly.Delete(ctx))
	wantError(t, nightly.Delete(ctx), commands.NotFound)
	wantError(t, nightly.Put(ctx, "sales", client.ScheduleConfig{Cron: "0 0 30 2 *"}), commands.Validation)
}
